package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/internal/redisnode"
)

// New returns a store on one server:
//
//	redis://[user:password@]host:6379[/db]
//
// The schemes rediss (TLS) and unix work too.
func New(url string, options Options) (*Store, error) {
	o, err := redisnode.ParseURL(url)
	if err != nil {
		return nil, err
	}
	s := newStore(fmt.Sprintf("%s/%d", o.Addr, o.DB), options)
	s.topology = single{redisnode.New(redis.NewClient(redisnode.Tune(o, s.config.Timeout)), s.config)}
	return s, nil
}

// NewSentinel returns a store on the primary that a Sentinel group names:
//
//	redis://sentinel1:26379[/db]?master_name=NAME&addr=sentinel2:26379&password=SECRET
//
// The parameters username and password are for the data servers. A user and
// password before the host are for the sentinels.
func NewSentinel(url string, options Options) (*Store, error) {
	o, err := redis.ParseFailoverURL(url)
	if err != nil || o.MasterName == "" || o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly {
		return nil, redisnode.BadURL("redis://sentinel1:26379?master_name=NAME&addr=sentinel2:26379[&password=SECRET]")
	}
	s := newStore(fmt.Sprintf("%s/%d at %s", o.MasterName, o.DB, o.SentinelAddrs[0]), options)
	t := redisnode.Tune(&redis.Options{}, s.config.Timeout)
	o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries = t.ContextTimeoutEnabled, t.MaxRetries, t.DialerRetries
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout, o.PoolTimeout = t.DialTimeout, t.ReadTimeout, t.WriteTimeout, t.PoolTimeout
	o.Protocol, o.DisableIdentity, o.PipelinePoolSize = t.Protocol, t.DisableIdentity, t.PipelinePoolSize
	s.topology = single{redisnode.New(redis.NewFailoverClient(o), s.config)}
	return s, nil
}

// single is a topology with one primary at a time.
type single struct{ node *redisnode.Node }

func (s single) do(op *redisnode.Op, deadline time.Time) { s.node.Do(op, deadline) }
func (s single) health() lockengine.Health               { return s.node.Health() }
func (s single) check(ctx context.Context)               { _ = s.node.Check(ctx) } // kept for health
func (s single) close() error                            { return s.node.Close() }

func (s single) eachPrimary(_ context.Context, f func(*redisnode.Node) error) error {
	return f(s.node)
}

func (s single) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	return s.node.Client.Subscribe(ctx, channels...)
}
