<?php
// What the shop's scripts share. The shop knows nothing of locks: it keeps its
// data in plain files, and reads before it writes.
declare(strict_types=1);

function data_file(string $name): string
{
    return (getenv('SHOP_DATA') ?: sys_get_temp_dir()) . '/' . rawurlencode($name);
}

function read_number(string $name, int $default): int
{
    return is_file(data_file($name)) ? (int) file_get_contents(data_file($name)) : $default;
}

function write_number(string $name, int $value): void
{
    $draft = data_file("$name." . getmypid());
    file_put_contents($draft, (string) $value);
    rename($draft, data_file($name));
}

function append_row(string $table, string $row): void
{
    file_put_contents(data_file("$table.log"), "$row\n", FILE_APPEND);
}

function request_header(string $name): ?string
{
    return $_SERVER['HTTP_' . strtoupper(strtr($name, '-', '_'))] ?? null;
}

// Stands for a slow query. With X-Gate it lasts until a file of that name
// exists, so that a test decides when.
function work(int $milliseconds): void
{
    $gate = request_header('X-Gate');
    if ($gate === null) {
        usleep(1000 * $milliseconds);
        return;
    }
    while (!file_exists(data_file("gate-$gate"))) {
        usleep(5000);
    }
}

function reply(int $status, array $body): void
{
    http_response_code($status);
    header('Content-Type: application/json');
    echo json_encode($body, JSON_INVALID_UTF8_SUBSTITUTE);
}
