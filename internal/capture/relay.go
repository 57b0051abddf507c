package capture

import (
	"net/http"
	"sync"
	"time"
)

const (
	// MaxBacklog is how far the application may get ahead of a slow client.
	MaxBacklog = 1 << 20

	// Most responses are complete this soon after they start. They are sent in
	// one piece, by Finish, and need no goroutine.
	holdFor   = 5 * time.Millisecond
	holdBytes = 256 << 10

	// unflushed is how much net/http itself would keep back without a flush.
	unflushed = 4 << 10
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// relay passes the body on from a goroutine of its own, so that the application
// never waits for the network.
type relay struct {
	mu      sync.Mutex
	changed sync.Cond

	pending *[]byte
	taken   int64 // by the goroutine, so far
	flush   bool
	timer   *time.Timer // starts the goroutine

	trailers  http.Header
	committed bool
	muted     bool
	failed    bool // the client takes no more
	ending    bool
	stopped   bool
}

func (w *Writer) queue(body []byte, flush bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == nil {
		w.pending = buffers.Get().(*[]byte)
	}
	for len(*w.pending) > MaxBacklog && !w.failed {
		w.changed.Wait()
	}
	// Without a body, the header is the whole response.
	if w.failed || w.declared == 0 {
		return
	}
	*w.pending, w.flush = append(*w.pending, body...), w.flush || flush
	if w.timer == nil && (flush || len(*w.pending) >= unflushed) {
		w.commit()
		w.timer = time.AfterFunc(holdFor, w.run)
	}
	if len(*w.pending) >= holdBytes && w.taken == 0 && w.timer.Stop() {
		w.timer.Reset(0)
	}
	w.changed.Broadcast()
}

// sendable leaves out the byte that would complete a response of known length.
// Any other is complete only when the handler returns.
func (w *Writer) sendable() int {
	n := len(*w.pending)
	if n > 0 && w.taken+int64(n) == w.declared {
		return n - 1
	}
	return n
}

func (w *Writer) run() {
	sending := buffers.Get().(*[]byte)
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.ending && !w.failed {
		n, flush := w.sendable(), w.flush
		if n == 0 && !flush {
			w.changed.Wait()
			continue
		}
		sending, w.pending = w.pending, sending
		*w.pending = append((*w.pending)[:0], (*sending)[n:]...)
		w.taken, w.flush = w.taken+int64(n), false
		w.changed.Broadcast()

		w.mu.Unlock()
		err := w.send((*sending)[:n], flush)
		w.mu.Lock()
		w.failed = err != nil
	}
	recycle(sending)
	w.stopped = true
	w.changed.Broadcast()
}

func (w *Writer) send(body []byte, flush bool) (err error) {
	if len(body) > 0 {
		_, err = w.under.Write(body)
	}
	if err == nil && flush {
		// Not every writer can flush, and a broken connection shows at the next write.
		_ = http.NewResponseController(w.under).Flush()
	}
	return err
}

// drain stops the goroutine and sends what is left.
func (w *Writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ending = true
	if w.timer != nil && !w.timer.Stop() {
		w.changed.Broadcast()
		for !w.stopped {
			w.changed.Wait()
		}
	}
	if w.pending != nil {
		w.failed = w.failed || w.send(*w.pending, false) != nil
		recycle(w.pending)
		w.pending = nil
	}
}

func recycle(buffer *[]byte) {
	*buffer = (*buffer)[:0]
	buffers.Put(buffer)
}
