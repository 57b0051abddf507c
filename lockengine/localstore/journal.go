package localstore

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
)

// retryPause is the time between attempts to write to a disk that fails.
const retryPause = 200 * time.Millisecond

var errClosed = errors.New("the outcome file is closed")

// journal implements table.Journal with group commit: whatever is queued while
// one transaction is being written goes into the next. Changes that could not
// be written stay queued, so the file catches up once the disk has room.
type journal struct {
	db      *bolt.DB
	kick    chan struct{}
	stopped chan struct{}

	mu      sync.Mutex
	last    uint64 // the latest position given out
	durable uint64
	queued  *commit
	writing *commit // nil between transactions
	err     error
	closed  bool
}

// commit is the content of one transaction.
type commit struct {
	puts    map[uint64][]byte
	deletes []uint64
	upTo    uint64
	done    chan struct{}
	err     error
}

func newCommit() *commit { return &commit{puts: map[uint64][]byte{}, done: make(chan struct{})} }

func newJournal() *journal {
	return &journal{kick: make(chan struct{}, 1), stopped: make(chan struct{}), queued: newCommit()}
}

func (j *journal) start(db *bolt.DB, last uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.db, j.last, j.durable = db, last, last
	go j.run()
}

func (j *journal) Put(key, token string, data []byte, expires time.Time) uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last++
	j.queued.puts[j.last] = encodeRow(j.last, key, token, data, expires)
	return j.last
}

func (j *journal) Delete(position uint64) uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, unwritten := j.queued.puts[position]; unwritten {
		delete(j.queued.puts, position)
	} else {
		j.queued.deletes = append(j.queued.deletes, position)
	}
	j.last++
	return j.last
}

func (j *journal) Data(position uint64) (data []byte, err error) {
	j.mu.Lock()
	value := j.queued.puts[position]
	if value == nil && j.writing != nil {
		value = j.writing.puts[position]
	}
	j.mu.Unlock()
	if value == nil {
		err = surviveDamage(func() error {
			return j.db.View(func(tx *bolt.Tx) error {
				value = bytes.Clone(getRow(tx.Bucket(entriesBucket), positionKey(position)))
				return nil
			})
		})
	}
	if err == nil {
		_, data, err = decodeRow(position, value)
	}
	if err != nil {
		return nil, explain(j.db.Path(), err)
	}
	return data, nil
}

func (j *journal) Sync(position uint64) error {
	j.mu.Lock()
	c := j.queued
	switch {
	case position <= j.durable:
		j.mu.Unlock()
		return nil
	case j.err != nil:
		defer j.mu.Unlock()
		return j.err
	case j.writing != nil && position <= j.writing.upTo:
		c = j.writing
	default:
		j.wake()
	}
	j.mu.Unlock()
	<-c.done
	return c.err
}

func (j *journal) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

func (j *journal) wake() {
	select {
	case j.kick <- struct{}{}:
	default:
	}
}

func (j *journal) run() {
	defer close(j.stopped)
	for range j.kick {
		runtime.Gosched() // let requests that are ready join this commit
		closed, err := j.flush()
		if closed {
			return
		}
		if err != nil {
			time.AfterFunc(retryPause, j.wake)
		}
	}
}

func (j *journal) flush() (closed bool, err error) {
	j.mu.Lock()
	c := j.queued
	c.upTo, closed = j.last, j.closed
	j.writing, j.queued = c, newCommit()
	idle := c.upTo == j.durable
	if closed {
		j.err = errClosed
	}
	j.mu.Unlock()

	if !idle {
		if err = surviveDamage(func() error { return j.db.Update(c.apply) }); err != nil {
			err = fmt.Errorf("cannot write %s, is the disk full? %w", j.db.Path(), err)
		}
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	j.writing, c.err = nil, err
	if !closed {
		j.err = err
	}
	if err == nil {
		j.durable = c.upTo
	} else {
		j.requeue(c)
	}
	close(c.done)
	return closed, err
}

// requeue puts a failed commit back, and fails those who wait for the next one.
func (j *journal) requeue(failed *commit) {
	next := j.queued
	j.queued = newCommit()
	maps.Copy(j.queued.puts, failed.puts)
	maps.Copy(j.queued.puts, next.puts)
	j.queued.deletes = slices.Concat(failed.deletes, next.deletes)
	for _, position := range next.deletes {
		delete(j.queued.puts, position)
	}
	next.err = failed.err
	close(next.done)
}

func (c *commit) apply(tx *bolt.Tx) error {
	entries := tx.Bucket(entriesBucket)
	entries.FillPercent = 1 // rows are only ever appended
	for _, position := range c.deletes {
		if err := deleteRow(entries, positionKey(position)); err != nil {
			return err
		}
	}
	for _, position := range slices.Sorted(maps.Keys(c.puts)) {
		if err := putRow(entries, positionKey(position), c.puts[position]); err != nil {
			return err
		}
	}
	return nil
}

func (j *journal) close() error {
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	j.wake()
	<-j.stopped
	return j.db.Close()
}
