<?php
// Adds one to each counter in keys[], by reading and then writing. It records
// when it enters and leaves, in the order in which that happens.
declare(strict_types=1);
require __DIR__ . '/shop.php';

$keys = array_unique($_POST['keys']);
$run = bin2hex(random_bytes(6));
$entry = "$run {$_POST['operation']} " . implode(',', $keys);
append_row('history', "enter $entry");
$values = array_map(fn (string $key): int => read_number("counter-$key", 0), $keys);
work(2);
foreach ($keys as $i => $key) {
    write_number("counter-$key", $values[$i] + 1);
}
append_row('history', "leave $entry");
reply(200, ['run' => $run]);
