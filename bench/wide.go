package main

import (
	"fmt"
	"strings"

	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/testbed"
)

func groupStore(name string, g *testbed.Group) store {
	s := store{option: name + " " + g.URL}
	for _, server := range g.Servers {
		s.servers = append(s.servers, server.Process)
	}
	return s
}

func startRedlock(t *scope, servers int) store {
	s := store{option: "redlock"}
	for range servers {
		server := testbed.StartRedis(t)
		s.option, s.servers = s.option+" "+server.URL(), append(s.servers, server.Process)
	}
	return s
}

func stores(t *scope) {
	memory := store{option: "memory"}
	sentinel := groupStore("redis_sentinel", testbed.StartSentinel(t, testbed.Direct))
	cluster := groupStore("redis_cluster", testbed.StartCluster(t, testbed.Direct))
	ensemble := testbed.StartZooKeeper(t, 3)
	againstNoRule(t, "The other stores, with all their servers on the same cores", proxyTo(startTrivialUpstream(t)), load{}, allRun([]setup{
		{name: "lock, memory", rules: lockRule, store: memory},
		{name: "once, memory", rules: onceRule, store: memory},
		{name: "lock, Sentinel with a replica", rules: lockRule, store: sentinel},
		{name: "once, Sentinel with a replica", rules: onceRule, store: sentinel},
		{name: "lock, Cluster of 3 with replicas", rules: lockRule, store: cluster},
		{name: "once, Cluster of 3 with replicas", rules: onceRule, store: cluster},
		{name: "lock, Redlock of 3", rules: lockRule, store: startRedlock(t, 3)},
		{name: "lock, ZooKeeper of 3", rules: lockRule, store: store{"zookeeper " + strings.Join(ensemble.Addrs, " "), ensemble.Members}},
	}))
}

func keySources(t *scope) {
	usual := load{target: "/order.php?id=7", headers: "X-User-Id: #N#\r\nCookie: _ga=GA1.2.3; theme=dark; PHPSESSID=5f2b0c#N#"}
	withBody := func(b body) load { return load{target: usual.target, headers: usual.headers, body: b} }
	lockOn := func(placeholder, note string, l load) setup {
		return setup{name: "lock, `" + placeholder + "`" + note, rules: lockRule + ":" + placeholder, load: l}
	}
	withKey := load{target: usual.target, headers: usual.headers + "\r\nIdempotency-Key: order-#N#"}
	setups := allRun([]setup{
		lockOn("{query.id}", "", usual), lockOn("{cookie.PHPSESSID}", "", usual), lockOn("{path}", "", usual), lockOn("{caller}", "", usual),
		lockOn("{json.product_id}", "", usual), lockOn("{param.product_id}", "", usual), lockOn("{xml.product_id}", "", withBody(xmlBody(100))),
		lockOn("{form.product_id}", "", withBody(formBody(100))), lockOn("{form.product_id}", ", multipart", withBody(multipartBody(100))),
		lockOn("{json.skus.*}", ", 5 keys", withBody(body{smallJSON.mediaType, `{"skus":["a","b","c","d","e"]}`})),
		{name: "once by Idempotency-Key, local", rules: "once", load: withKey},
		{name: "once by Idempotency-Key, Redis", rules: "once", load: withKey, store: startRedis(t)},
		{name: "once by payload, local", rules: "once /order.php", load: usual},
		{name: "once by payload, Redis", rules: "once /order.php", load: usual, store: startRedis(t)},
	})
	setups = append(setups,
		setup{name: "lock, observe", rules: lockRule + " {\nobserve\n}", load: usual, outcome: policy.Passed},
		setup{name: "once, observe", rules: "once {\nobserve\n}", load: usual, outcome: policy.Passed},
		setup{name: "once, observe, Redis", rules: "once {\nobserve\n}", load: usual, outcome: policy.Passed, store: startRedis(t)})
	againstNoRule(t, "Key sources, kinds of operation and observe", proxyTo(startTrivialUpstream(t)), usual, setups)
}

func manyRules(t *scope) {
	var setups []setup
	for _, rule := range []string{lockRule, onceRule} {
		for _, n := range []int{1, 10, 100} {
			rules := rule
			for i := 1; i < n; i++ {
				rules += "\n" + strings.Replace(rule, "/order", fmt.Sprint("/other", i), 1)
			}
			setups = append(setups, setup{name: fmt.Sprint(rule[:4], " rules: ", n), rules: rules, store: store{option: "memory"}})
		}
	}
	var headers strings.Builder
	for i := range 100 {
		fmt.Fprintf(&headers, "header /other%d.php X-Other 1\n", i)
	}
	againstNoRule(t, "Many rules, of which one matches, on memory", proxyTo(startTrivialUpstream(t)), load{},
		append(allRun(setups), setup{name: "Caddy's own header rules: 100", rules: headers.String()}))
}
