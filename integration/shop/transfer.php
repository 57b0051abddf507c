<?php
// Moves money between two accounts, which start with 1000 each.
declare(strict_types=1);
require __DIR__ . '/shop.php';

[$from, $to, $amount] = [(int) $_POST['from'], (int) $_POST['to'], (int) $_POST['amount']];
$balances = [$from => read_number("balance-$from", 1000), $to => read_number("balance-$to", 1000)];
work(5);
$balances[$from] -= $amount;
$balances[$to] += $amount;
foreach ($balances as $account => $balance) {
    write_number("balance-$account", $balance);
}
reply(200, ['code' => 0]);
