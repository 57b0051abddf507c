<?php
// Answers with the value that PHP reads for the field in X-Field, in base64.
declare(strict_types=1);

function value_at(mixed $value, array $path): mixed
{
    foreach ($path as $step) {
        if ($value instanceof SimpleXMLElement) {
            $value = match (true) {
                $step[0] === '@' => $value[substr($step, 1)],
                is_numeric($step) => $value[(int) $step],
                default => $value->$step,
            };
        } else {
            $value = is_array($value) ? $value[$step] ?? null : null;
        }
    }
    return $value;
}

$path = explode('.', $_SERVER['HTTP_X_FIELD']);
$body = file_get_contents('php://input');
$value = value_at(match (array_shift($path)) {
    'query' => $_GET,
    'form' => $_POST,
    'cookie' => $_COOKIE,
    'param' => $_REQUEST,
    'json' => json_decode($body, true, 512, JSON_BIGINT_AS_STRING),
    'xml' => @simplexml_load_string($body),
}, $path);
$text = is_array($value) ? '' : (string) $value;
header('X-Value: ' . base64_encode($text));
header('X-Int: ' . @(int) $text);
