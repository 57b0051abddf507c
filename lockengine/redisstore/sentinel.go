package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemlock/idemlock/lockengine/internal/redisnode"
)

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

	g := &group{name: o.MasterName, patience: s.config.Timeout / 4}
	for _, addr := range o.SentinelAddrs {
		one := &redis.Options{Addr: addr, Username: o.SentinelUsername, Password: o.SentinelPassword, TLSConfig: o.TLSConfig}
		g.sentinels = append(g.sentinels, redis.NewSentinelClient(redisnode.Tune(one, s.config.Timeout)))
	}
	s.config.Vouch = g.vouch
	g.single, s.topology = single{redisnode.New(redis.NewFailoverClient(o), s.config)}, g
	return s, nil
}

// group is a primary and the sentinels that watch it.
type group struct {
	single
	name      string
	sentinels []*redis.SentinelClient
	patience  time.Duration // for a sentinel's answer
}

// vouch is a redisnode.Config.Vouch.
func (g *group) vouch(ctx context.Context, runID string) bool {
	if g.confirms(ctx, runID) {
		return true
	}
	// go-redis may have missed the news of a failover. It asks again when it
	// dials, and then drops its connections to the old primary.
	ctx, cancel := context.WithTimeout(ctx, g.patience)
	defer cancel()
	if conn, err := g.node.Client.Options().Dialer(ctx, "tcp", ""); err == nil {
		_ = conn.Close()
	}
	return false
}

// confirms reports whether a majority of the sentinels are in touch with that
// server as the primary, and none knows of a failover that replaces it.
func (g *group) confirms(ctx context.Context, runID string) bool {
	ctx, cancel := context.WithTimeout(ctx, g.patience)
	defer cancel()
	views := make([]map[string]string, len(g.sentinels))
	var wg sync.WaitGroup
	for i, sentinel := range g.sentinels {
		wg.Go(func() { views[i] = sentinel.Master(ctx, g.name).Val() })
	}
	wg.Wait()

	latest, votes := 0, map[int]int{} // by the epoch of a sentinel's configuration
	for _, view := range views {
		if strings.Contains(view["flags"], "failover") {
			return false
		}
		epoch, _ := strconv.Atoi(view["config-epoch"])
		if latest = max(latest, epoch); view["flags"] == "master" && view["runid"] == runID {
			votes[epoch]++
		}
	}
	return votes[latest] > len(views)/2
}

func (g *group) close() error {
	err := g.single.close()
	for _, sentinel := range g.sentinels {
		err = errors.Join(err, sentinel.Close())
	}
	return err
}
