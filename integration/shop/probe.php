<?php
// A script that behaves as the request's X- headers say, and records each run.
declare(strict_types=1);
require __DIR__ . '/shop.php';

function send_now(string $text): void
{
    echo $text;
    while (ob_get_level() > 0) {
        ob_end_flush();
    }
    flush();
}

$run = bin2hex(random_bytes(6));
append_row('runs', $run);
header('Content-Type: ' . (request_header('X-Type') ?? 'application/json'));
header("X-Run: $run");
foreach (array_filter(explode('|', request_header('X-Add') ?? '')) as $line) {
    header(str_replace('RUN', $run, $line), false);
}
http_response_code((int) (request_header('X-Status') ?? 200));

$input = hash_init('sha256');
$length = hash_update_stream($input, fopen('php://input', 'rb'));
$body = request_header('X-Say') ?? json_encode([
    'run' => $run,
    'length' => $length,
    'sha256' => hash_final($input),
    'files' => array_map(fn (array $file): int => $file['size'], $_FILES),
    'expect' => request_header('Expect'),
]);
$body = str_pad($body, (int) request_header('X-Size'));
if (request_header('X-Gzip') !== null) {
    header('Content-Encoding: gzip');
    $body = gzencode($body);
}
if (request_header('X-Length') !== null) {
    header('Content-Length: ' . strlen($body));
}

$then = request_header('X-Then');
if ($then === 'flush' || $then === 'die midway') {
    send_now($body[0]);
    $body = substr($body, 1);
} elseif ($then === 'finish early') {
    send_now($body);
    fastcgi_finish_request();
}
work(0);
if ($then === 'die' || $then === 'die midway') {
    posix_kill(getmypid(), 9);
}
// PHP stops a script that prints to a connection that has closed.
for ($i = 0; $then === 'flush' && $i < 20; $i++) {
    send_now(str_repeat(' ', 8192));
    usleep(2000);
}
if ($then !== 'finish early') {
    echo $body;
}
append_row('ends', $run);
