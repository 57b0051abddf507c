<?php
// Takes a payment notice. Like many such scripts, it reports failure with a 200.
declare(strict_types=1);
require __DIR__ . '/shop.php';

$body = file_get_contents('php://input');
$genuine = !str_contains($body . request_header('Stripe-Signature'), 'forged');
$paid = $genuine && !file_exists(data_file('database-down'));
append_row('notices', $paid ? 'paid' : 'failed');
work(0);

if (str_starts_with($body, '<')) {
    header('Content-Type: text/xml');
    echo '<xml><return_code><![CDATA[', $paid ? 'SUCCESS' : 'FAIL', ']]></return_code></xml>';
} elseif (str_starts_with($body, '{')) {
    reply(200, ['received' => $paid]);
} else {
    echo $paid ? 'success' : 'fail';
}
