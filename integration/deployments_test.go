//go:build integration

package integration

import (
	"testing"

	"github.com/idemlock/idemlock/internal/testbed"
)

// deployment is the servers of a shared store.
type deployment struct {
	line    string // of the config
	servers []*testbed.Process
	group   testbed.Group // empty unless they are a replicated Redis
	// settle returns when the servers, all running, are ready for another fault.
	settle func()
	// leftovers counts the locks in the store, and whatever would stay for ever.
	leftovers func() int
}

type storeKind struct {
	name      string
	remembers bool
	start     func(*testing.T, testbed.Route) *deployment
}

var sharedStores = []storeKind{
	{"redis", true, startSingleRedis},
	{"redis_sentinel", true, func(t *testing.T, route testbed.Route) *deployment {
		return replicated(t, "redis_sentinel", testbed.StartSentinel(t, route, durable...), 1)
	}},
	{"redis_cluster", true, func(t *testing.T, route testbed.Route) *deployment {
		return replicated(t, "redis_cluster", testbed.StartCluster(t, route, durable...), 3)
	}},
	{"redlock", false, startRedlock},
	{"zookeeper", false, startZooKeeper},
}

// durable is what the docs ask of a Redis that may be restarted.
var durable = []string{"appendonly yes", "appendfsync always"}

func onRedisServers(line string, servers ...*testbed.Redis) *deployment {
	d := &deployment{line: line, settle: func() {}, leftovers: func() (n int) {
		for _, r := range servers {
			n += len(r.Keys("lock:*")) + r.KeysWithoutExpiry()
		}
		return n
	}}
	for _, r := range servers {
		d.servers = append(d.servers, r.Process)
	}
	return d
}

func startSingleRedis(t *testing.T, route testbed.Route) *deployment {
	r := testbed.StartRedis(t, durable...)
	return onRedisServers("store redis "+testbed.RedisURL(route(r.Addr)), r)
}

func replicated(t *testing.T, kind string, group *testbed.Group, primaries int) *deployment {
	d := onRedisServers("store "+kind+" "+group.URL, group.Servers...)
	d.group = *group
	d.settle = func() { group.AwaitReplicas(t, primaries) }
	return d
}

func startRedlock(t *testing.T, route testbed.Route) *deployment {
	line, servers := "store redlock", make([]*testbed.Redis, 5)
	for i := range servers {
		servers[i] = testbed.StartRedis(t, durable...)
		line += " " + testbed.RedisURL(route(servers[i].Addr))
	}
	return onRedisServers(line, servers...)
}

func startZooKeeper(t *testing.T, route testbed.Route) *deployment {
	e := testbed.StartZooKeeper(t, 3)
	empty := e.Nodes(t) + 1 // with the root
	d := &deployment{line: "store zookeeper", servers: e.Members, leftovers: func() int { return max(e.Nodes(t)-empty, 0) }}
	for _, addr := range e.Addrs {
		d.line += " " + route(addr)
	}
	d.settle = func() {
		for _, member := range e.Members {
			member.AwaitReady()
		}
	}
	return d
}
