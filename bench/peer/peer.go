// Package peer puts other Go lock libraries behind one interface.
package peer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

// Names lists the libraries.
var Names = []string{"rueidislock", "redislock", "redsync"}

const (
	lease = 10 * time.Second

	// Patience is the longest that a caller waits for a key.
	Patience = time.Minute
)

// Locker is one client of one Redis server.
type Locker struct {
	// Lock takes key, trying once unless wait is set.
	Lock  func(key string, wait bool) (release func() error, err error)
	Close func() error
}

// New connects the named library to the server at url.
func New(name, url string) (Locker, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return Locker{}, err
	}
	options.PoolSize = 64 // no caller waits for a connection
	switch name {
	case "rueidislock":
		return newRueidis(options)
	case "redislock":
		return newRedislock(redis.NewClient(options)), nil
	case "redsync":
		return newRedsync(redis.NewClient(options)), nil
	}
	return Locker{}, fmt.Errorf("no peer is called %q", name)
}

// backoff is the pause of the libraries that poll. Their defaults are far
// longer, and would leave a hot key idle.
type backoff struct{}

func (backoff) NextBackoff() time.Duration { return time.Millisecond + rand.N(9*time.Millisecond) }

func newRueidis(options *redis.Options) (Locker, error) {
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{options.Addr}, Password: options.Password},
		// By default it takes three keys for a lock, and gives each only 20 ms.
		KeyMajority: 1, KeyValidity: lease, NoLoopTracking: true, TryNextAfter: time.Second,
	})
	if err != nil {
		return Locker{}, err
	}
	lock := func(key string, wait bool) (func() error, error) {
		if wait {
			return awaitRueidis(locker, key)
		}
		_, cancel, err := locker.TryWithContext(context.Background(), key)
		return func() error { cancel(); return nil }, err
	}
	return Locker{lock, func() error { locker.Close(); return nil }}, nil
}

// awaitRueidis asks again after a while, since a waiter that misses its wake-up
// would otherwise wait for ever.
func awaitRueidis(locker rueidislock.Locker, key string) (func() error, error) {
	for {
		ctx, giveUp := context.WithCancel(context.Background())
		timer := time.AfterFunc(3*time.Second, giveUp)
		_, cancel, err := locker.WithContext(ctx, key)
		if timer.Stop() {
			return func() error { cancel(); giveUp(); return nil }, err
		} else if err == nil {
			cancel()
		}
	}
}

func newRedislock(client *redis.Client) Locker {
	locker := redislock.New(client)
	lock := func(key string, wait bool) (func() error, error) {
		ctx, options := context.Background(), &redislock.Options{}
		if wait {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, Patience)
			defer cancel()
			options.RetryStrategy = backoff{}
		}
		held, err := locker.Obtain(ctx, key, lease, options)
		return func() error { return held.Release(context.Background()) }, err
	}
	return Locker{lock, client.Close}
}

func newRedsync(client *redis.Client) Locker {
	locker := redsync.New(goredis.NewPool(client))
	lock := func(key string, wait bool) (func() error, error) {
		tries := 1
		if wait {
			tries = math.MaxInt
		}
		mutex := locker.NewMutex(key, redsync.WithExpiry(lease), redsync.WithTries(tries),
			redsync.WithRetryDelayFunc(func(int) time.Duration { return backoff{}.NextBackoff() }))
		release := func() error {
			if held, err := mutex.Unlock(); err != nil || held {
				return err
			}
			return errors.New("the lock was lost")
		}
		return release, mutex.Lock()
	}
	return Locker{lock, client.Close}
}
