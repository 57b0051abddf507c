package redisstore

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/internal/redisnode"
)

// NewCluster returns a store on a Redis Cluster:
//
//	redis://[user:password@]node1:6379?addr=node2:6379&addr=node3:6379
func NewCluster(url string, options Options) (*Store, error) {
	o, err := redis.ParseClusterURL(url)
	if err != nil {
		return nil, redisnode.BadURL("redis://[user:password@]node1:6379?addr=node2:6379&addr=node3:6379")
	}
	s := newStore(o.Addrs[0], options)
	s.config.Cluster = true
	// A paused node must not use up the time for asking another about the slots.
	o.NewClient = func(node *redis.Options) *redis.Client {
		return redis.NewClient(redisnode.Tune(node, s.config.Timeout/2))
	}
	c := &cluster{ClusterClient: redis.NewClusterClient(o), config: s.config, nodes: map[string]*redisnode.Node{}}
	c.state.Store(&lockengine.Health{})
	s.topology = c
	return s, nil
}

// cluster batches per primary, so that a stalled one delays only its own slots
// and WAIT follows the writes that it covers. go-redis keeps the slot map.
type cluster struct {
	*redis.ClusterClient
	config redisnode.Config
	state  atomic.Pointer[lockengine.Health]

	mu     sync.Mutex
	nodes  map[string]*redisnode.Node
	closed bool
}

func (c *cluster) node(addr string) *redisnode.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[addr]
	if n == nil {
		o := c.Options()
		options := &redis.Options{Addr: addr, Username: o.Username, Password: o.Password, TLSConfig: o.TLSConfig}
		n = redisnode.New(redis.NewClient(redisnode.Tune(options, c.config.Timeout)), c.config)
		c.nodes[addr] = n
		if c.closed {
			_ = n.Close() // so that it fails its operations
		}
	}
	return n
}

// do sends those that follow op one by one, since their slots are others.
func (c *cluster) do(op *redisnode.Op, deadline time.Time) {
	if c.route(op, deadline); op.OK() && op.Next != nil {
		c.do(op.Next, time.Now().Add(c.config.Timeout)) // with less, it could fail a whole batch
	}
}

func (c *cluster) route(op *redisnode.Op, deadline time.Time) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	primary, err := c.MasterForKey(ctx, op.Key)
	if err != nil {
		op.Err = lockengine.NotApplied(err)
		c.ReloadState(ctx)
		return
	}
	const maxRedirects = 5
	addr := primary.Options().Addr
	for range maxRedirects {
		if c.node(addr).Do(op, deadline); op.Err == nil {
			return
		}
		refusal, _ := errors.AsType[redis.Error](op.Err)
		if addr, op.Asking = redis.IsAskError(refusal); op.Asking {
			continue
		}
		c.ReloadState(ctx)
		var moved bool
		if addr, moved = redis.IsMovedError(refusal); !moved {
			return
		}
	}
}

func (c *cluster) eachPrimary(ctx context.Context, f func(*redisnode.Node) error) error {
	return c.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
		return f(c.node(primary.Options().Addr))
	})
}

// check keeps the worst of each finding, and the fullest primary's figures.
func (c *cluster) check(ctx context.Context) {
	var mu sync.Mutex
	var worst lockengine.Health
	err := c.eachPrimary(ctx, func(n *redisnode.Node) error {
		_ = n.Check(ctx) // kept for Health
		h := n.Health()
		mu.Lock()
		defer mu.Unlock()
		worst.Err, worst.Warning = cmp.Or(worst.Err, h.Err), cmp.Or(worst.Warning, h.Warning)
		if h.Used > worst.Used {
			worst.Used, worst.Limit = h.Used, h.Limit
		}
		return nil
	})
	worst.Err = cmp.Or(worst.Err, err)
	c.state.Store(&worst)
}

func (c *cluster) health() lockengine.Health { return *c.state.Load() }

func (c *cluster) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	err := c.Close()
	for _, n := range c.nodes {
		err = errors.Join(err, n.Close())
	}
	return err
}
