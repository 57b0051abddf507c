<?php
// Takes the cart's form, and sends the buyer on with the order in a cookie.
declare(strict_types=1);
require __DIR__ . '/shop.php';

$order = bin2hex(random_bytes(6));
append_row('orders', $order);
while (file_exists(data_file('slow-database'))) {
    usleep(5000);
}
work(0);
setcookie('last_order', $order);
header('Location: /thanks.php', true, 303);
