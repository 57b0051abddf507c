<?php declare(strict_types=1); ?>
<!doctype html>
<title>Thank you</title>
<p id="thanks">Thank you for order <?= htmlspecialchars($_COOKIE['last_order'] ?? 'unknown') ?>.</p>
