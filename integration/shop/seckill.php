<?php
// A flash sale of ten items. It reads the stock, and then writes it.
declare(strict_types=1);
require __DIR__ . '/shop.php';

$product = (int) $_POST['product_id'];
$stock = read_number("stock-$product", 10);
if ($stock <= 0) {
    reply(200, ['code' => -1, 'message' => 'sold out']);
    return;
}
work(20);
write_number("stock-$product", $stock - 1);
append_row('sales', (string) $product);
reply(200, ['code' => 0]);
