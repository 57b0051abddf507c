// Package redisnode talks to one Redis primary, for redisstore and redlock.
//
// Operations that are waiting when a connection comes free go out together, in
// one round trip. One that finds it free is sent at once, on its caller's goroutine.
package redisnode

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// crowded is how many operations make it worth using a second connection, so
// that Redis works on one batch while this process prepares the other.
const crowded = 16

// AutoReplicas, as Config.MinReplicas, waits for one replica if there are any.
const AutoReplicas = -1

// Config holds a node's settings.
type Config struct {
	Channel     string // where this gateway is woken
	Timeout     time.Duration
	MinReplicas int
	Cluster     bool // a script call may touch only one slot

	// Vouch, if set, is asked about a primary that has no replica. One that a
	// failover has replaced looks the same, and loses whatever it is told.
	Vouch func(ctx context.Context, runID string) bool
}

// Node is a client of one primary.
type Node struct {
	Client *redis.Client
	config Config
	info   atomic.Pointer[info]
	ready  atomic.Bool // no batch has failed since the server last answered
	lanes  [2]lane
}

// New returns a node that owns client. The client's options come from Tune.
func New(client *redis.Client, config Config) *Node {
	n := &Node{Client: client, config: config}
	n.info.Store(&info{})
	for i := range n.lanes {
		l := &n.lanes[i]
		l.Node, l.kick, l.closed = n, make(chan struct{}, 1), make(chan struct{})
		go l.drain()
	}
	return n
}

// Close fails the operations under way.
func (n *Node) Close() error {
	if first := n.lanes[0].stop(); !first {
		return nil
	}
	n.lanes[1].stop()
	return n.Client.Close()
}

// Do runs op, and returns by the deadline.
func (n *Node) Do(op *Op, deadline time.Time) {
	l := &n.lanes[0]
	if callers := l.callers.Load(); callers >= crowded && callers > n.lanes[1].callers.Load() {
		l = &n.lanes[1]
	}
	l.callers.Add(1)
	defer l.callers.Add(-1)
	if l.enqueue(op, deadline, op.own) && l.sendBatch() {
		l.handOver()
	}
	<-op.own
}

// Go queues op, and sends it to done when it has finished. There must be room.
// Operations on locks that are queued this way run in order.
func (n *Node) Go(op *Op, deadline time.Time, done chan<- *Op) {
	op.plain = false
	if l := &n.lanes[0]; l.enqueue(op, deadline, done) {
		l.handOver()
	}
}
