<?php
// Places an order for the user in X-User-Id.
declare(strict_types=1);
require __DIR__ . '/shop.php';

$input = json_decode(file_get_contents('php://input'), true) ?? $_REQUEST;
$order = bin2hex(random_bytes(6));
append_row('orders', "$order " . request_header('X-User-Id') . ' ' . ($input['product_id'] ?? ''));
work(50);
reply(201, ['order' => $order]);
