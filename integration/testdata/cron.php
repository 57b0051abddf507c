<?php
// A job that takes a Redis lock in the usual way: php cron.php <address> <password> <key>
// It prints OK if it got the lock.
declare(strict_types=1);

function redis(mixed $socket, string ...$words): string
{
    $command = '*' . count($words) . "\r\n";
    foreach ($words as $word) {
        $command .= '$' . strlen($word) . "\r\n$word\r\n";
    }
    fwrite($socket, $command);
    return trim(fgets($socket));
}

$socket = stream_socket_client("tcp://$argv[1]");
redis($socket, 'AUTH', $argv[2]);
echo redis($socket, 'SET', $argv[3], 'cron', 'NX', 'EX', '60') === '+OK' ? 'OK' : 'held';
