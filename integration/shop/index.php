<?php
// The front controller: /seckill runs seckill.php, and what it does not know runs probe.php.
declare(strict_types=1);

$route = basename(parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH) ?: '', '.php');
require __DIR__ . '/' . (in_array($route, ['order', 'seckill'], true) ? $route : 'probe') . '.php';
