package redisnode

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemlock/idemlock/lockengine"
)

// maxBatch keeps one script call short for Redis's other clients, and the
// number of a form within a byte.
const maxBatch = 250

// maxBatchBytes keeps large outcomes from making a batch too slow to succeed.
const maxBatchBytes = 1 << 20

// lane sends its operations in order, one batch at a time.
type lane struct {
	*Node
	callers atomic.Int32 // of Do
	kick    chan struct{}
	closed  chan struct{}

	mu      sync.Mutex
	queue   []*Op
	spare   []*Op
	sending bool // some goroutine is the sender
	stopped bool

	// The rest belongs to the sender.
	calls []call
	args  []any
}

// stop ends the lane's goroutine, and reports whether it was the first to.
func (l *lane) stop() (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if first, l.stopped = !l.stopped, true; first {
		close(l.closed)
	}
	return first
}

// enqueue reports whether the caller has become the sender.
func (l *lane) enqueue(op *Op, deadline time.Time, done chan<- *Op) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; ; op = op.Next {
		op.deadline, op.Reply, op.Err = deadline, nil, nil
		if l.queue = append(l.queue, op); op.Next == nil || l.config.Cluster {
			break
		}
	}
	op.done = done
	idle := !l.sending
	l.sending = true
	return idle
}

// handOver makes the lane's own goroutine the sender.
func (l *lane) handOver() {
	l.mu.Lock()
	stopped := l.stopped
	if !stopped {
		l.kick <- struct{}{} // has room: there is only one sender
	}
	l.mu.Unlock()
	for stopped && l.sendBatch() {
	}
}

func (l *lane) drain() {
	for {
		select {
		case <-l.kick:
		case <-l.closed:
			if len(l.kick) == 0 {
				return
			}
			<-l.kick
		}
		for more := true; more; {
			l.gather()
			more = l.sendBatch()
		}
	}
}

// gather lets the callers that are ready to run join the batch. It waits for no other.
func (l *lane) gather() {
	for before, queued := -1, 0; queued > before && queued < maxBatch; {
		runtime.Gosched()
		l.mu.Lock()
		before, queued = queued, len(l.queue)
		l.mu.Unlock()
	}
}

// sendBatch sends what is queued. It reports whether the caller is still the
// sender: more has come, or is likely to from the many that were just answered.
func (l *lane) sendBatch() (more bool) {
	l.mu.Lock()
	batch := l.queue
	if len(batch) == 0 {
		l.sending = false
		l.mu.Unlock()
		return false
	}
	if size := batchSize(batch); size < len(batch) {
		batch, l.queue = batch[:size:size], batch[size:]
	} else {
		l.queue, l.spare = l.spare, nil
	}
	l.mu.Unlock()

	deadline := batch[0].deadline
	err := l.send(batch, deadline)

	if err != nil && !time.Now().Before(deadline) {
		l.mu.Lock()
		// The server has been silent for a whole time-out. Sending the rest
		// with what little time each has left could keep it from recovering.
		fail(l.queue, err)
		batch, l.queue = append(batch, l.queue...), nil
		l.mu.Unlock()
	}

	answered := 0
	for _, op := range batch {
		if op.Err != nil && !op.doubtful {
			op.Err = lockengine.NotApplied(op.Err)
		}
		if op.done != nil {
			answered++
			op.done <- op
		}
	}
	clear(batch)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.spare = batch[:0]
	l.sending = len(l.queue) > 0 || answered > 1
	return l.sending
}

// batchSize returns how many of the queued operations go out together.
func batchSize(queue []*Op) (size int) {
	for bytes := 0; size < min(len(queue), maxBatch) && bytes < maxBatchBytes; size++ {
		bytes += len(queue[size].text)
	}
	for size < len(queue) && queue[size-1].done == nil {
		size++
	}
	return size
}

func fail(ops []*Op, err error) {
	for _, op := range ops {
		op.Err = err
	}
}

// send tries a batch up to three times. Every operation can be repeated.
func (l *lane) send(batch []*Op, deadline time.Time) (err error) {
	ctx := deadlineContext{context.Background(), deadline}
	for range 3 {
		if err = l.prepare(deadline); err == nil {
			if err = l.exchange(ctx, batch); err != nil {
				l.ready.Store(false)
			}
			for _, op := range batch {
				// What was answered before the exchange failed has been applied.
				op.doubtful = op.doubtful || err != nil && op.Err == nil
			}
		}
		if err == nil || errors.Is(err, redis.ErrClosed) || !time.Now().Before(deadline) {
			break
		}
	}
	if err != nil {
		fail(batch, err)
	}
	return err
}

// prepare asks a server that last failed for its state. That tells one that is
// down, where nothing needs undoing, from one that may have applied the batch.
// It also lets a stalled one read what was given up on before what undoes it.
func (l *lane) prepare(deadline time.Time) error {
	if l.ready.Load() {
		return nil
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	err := l.Check(ctx)
	l.ready.Store(err == nil)
	return err
}

// deadlineContext gives go-redis the deadline that it sets on the socket,
// without the timer of context.WithDeadline.
type deadlineContext struct {
	context.Context
	deadline time.Time
}

func (c deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }
