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
