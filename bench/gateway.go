package main

import (
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/idemlock/idemlock/bench/peer"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/testbed"
)

const (
	lockRule = "lock /order.php order:{header.X-User-Id}"
	onceRule = "once /order.php order:{header.X-User-Id}"
)

//go:embed nginx.conf
var nginxLock string

func gatewayRate(t *scope) {
	upstream := startTrivialUpstream(t)
	setups := []setup{
		{name: "lock, local", rules: lockRule, outcome: policy.Ran},
		{name: "lock, Redis", rules: lockRule, outcome: policy.Ran, store: startRedis(t)},
		{name: "once, local", rules: onceRule, outcome: policy.Ran},
		{name: "once, Redis", rules: onceRule, outcome: policy.Ran, store: startRedis(t)},
	}
	for _, name := range peer.Names {
		redis := startRedis(t)
		rule := "peer_lock " + name + strings.TrimPrefix(redis.option, "redis")
		setups = append(setups, setup{name: name + " in Caddy", rules: rule, store: store{servers: redis.servers}})
	}
	for _, c := range againstNoRule(t, "Through Caddy to a trivial upstream, 64 connections", proxyTo(upstream), load{}, setups, nginxWithLua(t, upstream)) {
		gatewayPanel.add(c.name, c.median(rate))
	}
}

func nginxWithLua(t *scope, upstream string) *contender {
	redis := testbed.StartRedis(t)
	nginx := testbed.StartNginx(t,
		"worker_processes auto;\nload_module /usr/lib/nginx/modules/ndk_http_module.so;\nload_module /usr/lib/nginx/modules/ngx_http_lua_module.so;",
		"upstream app { server "+upstream+"; keepalive 256; keepalive_requests 1000000; }",
		strings.NewReplacer("REDIS_PORT", testbed.Port(redis.Addr), "REDIS_PASSWORD", testbed.Password).Replace(nginxLock))
	return &contender{name: "nginx with Lua", measure: func(d time.Duration) sample {
		s, _ := load{}.send(t, d, nginx, redis.Process)
		testbed.Until(t, "nginx to release its locks", func() bool { return len(redis.Keys("*")) == 0 })
		if log := nginx.Log(); strings.Contains(log, "lua") {
			t.Fatalf("nginx logged:\n%.2000s", log)
		}
		return s
	}}
}

func storm(t *scope) {
	upstream := proxyTo(startTrivialUpstream(t))
	stuck := "handle /stuck {\n" + startSlowUpstream(t) + "\n}\n"
	same := load{headers: "X-User-Id: 1\r\nIdempotency-Key: order-1"}
	running := load{target: "/stuck", headers: same.headers, refused: true}
	var storms []*contender
	for _, name := range []string{"local", "Redis"} {
		for _, s := range []setup{
			{name: "lock refuses", rules: stuck + "lock order:{header.X-User-Id}", outcome: policy.Busy, load: running},
			{name: "once refuses", rules: stuck + "once", outcome: policy.InProgress, load: running},
			{name: "once replays", rules: "once {\nwait 10s\n}", outcome: policy.Replayed, load: same},
		} {
			if s.name += ", " + name; name == "Redis" {
				s.store = startRedis(t)
			}
			g := startGateway(t, s.store.option, s.rules, upstream)
			if s.refused {
				connect(t, g, 1, running)
				testbed.Until(t, "the first request", func() bool { return g.Metric("(?:held_locks|running_operations)") == 1 })
			}
			storms = append(storms, s.on(t, g))
		}
	}
	againstNoRule(t, "A storm of duplicates of one request", upstream, same, nil, storms...)
}

func realPHP(t *scope) {
	php := testbed.StartPHP(t, 8)
	root := testbed.Dir(t)
	testbed.WriteFile(t, root, "order.php", `<?php
declare(strict_types=1);
$order = json_decode(file_get_contents('php://input'), true);
file_put_contents(getenv('SHOP_DATA') . '/orders', json_encode($order) . "\n", FILE_APPEND);
header('Content-Type: application/json');
echo json_encode(['ok' => true, 'order' => $order]);`)
	setups := []setup{{name: "lock, local", rules: lockRule}, {name: "lock, Redis", rules: lockRule, store: startRedis(t)},
		{name: "once, local", rules: onceRule}, {name: "once, Redis", rules: onceRule, store: startRedis(t)}}
	againstNoRule(t, "In front of php-fpm, with a script that appends one line", fmt.Sprintf("root * %s\nphp_fastcgi %s", root, php.Addr), load{}, allRun(setups))
}

// allRun says that every request of these setups reaches the application.
func allRun(setups []setup) []setup {
	for i := range setups {
		setups[i].outcome = policy.Ran
	}
	return setups
}
