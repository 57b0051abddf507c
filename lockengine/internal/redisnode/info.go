package redisnode

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemlock/idemlock/lockengine"
)

// info is what the last INFO said.
type info struct {
	health   lockengine.Health
	runID    string
	replicas int
	checked  bool
	evicted  int64
	evicting time.Time // when evicted last grew
}

// Check asks the server for its state. It fails if the server does not answer.
func (n *Node) Check(ctx context.Context) error {
	text, err := n.Client.Info(ctx).Result()
	last := n.info.Load()
	next := *last
	switch {
	case err == nil:
		next = parseInfo(text, last)
		if c := &n.config; next.replicas == 0 && c.MinReplicas == AutoReplicas && c.Vouch != nil && !c.Vouch(ctx, next.runID) {
			next.replicas = 1 // so that no claim succeeds without one
			next.health.Err = errors.New("the primary has no replica, and no majority of the sentinels confirms that it is still the primary")
		}
	case redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command"):
		err = nil
		next.health = lockengine.Health{
			Warning: "Redis refuses INFO, so replicas and eviction go undetected: allow INFO, or set min_replicas",
		}
	default:
		next.health.Err = err
	}
	n.info.Store(&next)
	return err
}

func parseInfo(text string, last *info) info {
	fields := map[string]string{}
	next := info{checked: true, evicting: last.evicting}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			next.replicas++
		}
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(fields[name], 10, 64)
		return n
	}
	next.runID, next.evicted = fields["run_id"], number("evicted_keys")
	if last.checked && next.evicted > last.evicted {
		next.evicting = time.Now()
	}

	h := &next.health
	h.Used, h.Limit = number("used_memory"), number("maxmemory")
	switch policy := fields["maxmemory_policy"]; {
	case fields["role"] == "slave":
		h.Err = errors.New("the Redis server is a read-only replica")
	case time.Since(next.evicting) < time.Minute:
		h.Warning = "Redis is evicting keys, so locks and outcomes can be lost: set maxmemory-policy to noeviction"
	case h.Limit > 0 && policy != "noeviction":
		h.Warning = fmt.Sprintf("Redis has maxmemory-policy %s and will evict locks and outcomes when full: set it to noeviction", policy)
	case h.Limit > 0 && h.Used >= h.Limit:
		h.Err = errors.New("the Redis server is full: it has reached maxmemory")
	}
	return next
}

// Health returns what the last Check found.
func (n *Node) Health() lockengine.Health { return n.info.Load().health }

// RunID identifies the server process. It is empty until a Check has succeeded.
func (n *Node) RunID() string { return n.info.Load().runID }

func (n *Node) wantedReplicas() int {
	if n.config.MinReplicas == AutoReplicas {
		return min(n.info.Load().replicas, 1)
	}
	return n.config.MinReplicas
}

// Monitor calls check now and then every second, until ctx ends.
func Monitor(ctx context.Context, timeout time.Duration, check func(context.Context)) {
	for {
		checkCtx, cancel := context.WithTimeout(ctx, timeout)
		check(checkCtx)
		cancel()
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return
		}
	}
}

// List returns the locks whose keys start with prefix, by their whole keys.
func (n *Node) List(ctx context.Context, prefix string) ([]lockengine.Held, error) {
	pattern := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(prefix) + "*"
	var held []lockengine.Held
	seen := map[string]bool{} // SCAN may repeat a key
	for cursor, started := uint64(0), false; cursor != 0 || !started; started = true {
		keys, next, err := n.Client.Scan(ctx, cursor, pattern, 2000).Result()
		if err != nil {
			return nil, err
		}
		cursor = next
		pipe := n.Client.Pipeline()
		values := make([]*redis.StringCmd, len(keys))
		for i, key := range keys {
			values[i] = pipe.Get(ctx, key)
		}
		// Redis's own errors are keys that have gone, moved, or are not locks.
		if _, err := pipe.Exec(ctx); err != nil && !errors.As(err, new(redis.Error)) {
			return nil, err
		}
		for i, key := range keys {
			if h, ok := parseLock(key, values[i].Val()); ok && values[i].Err() == nil && !seen[key] {
				seen[key] = true
				held = append(held, h)
			}
		}
	}
	return held, nil
}
