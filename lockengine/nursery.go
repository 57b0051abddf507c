package lockengine

import (
	"sync"
	"time"
)

// nursery has one timer for all the leases that were granted since it last
// fired. Most are released long before their first renewal, and a timer of their
// own would be a tenth of their cost.
type nursery struct {
	mu    sync.Mutex
	young []*watchdog
	timer *time.Timer
	due   time.Time // when the timer fires; zero if it is not set
}

func (n *nursery) add(w *watchdog) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.young = append(n.young, w)
	w.position = len(n.young)
	if !n.due.IsZero() && !w.firstRenewal.Before(n.due) {
		return
	}
	if n.timer != nil {
		n.timer.Stop()
	}
	n.due, n.timer = w.firstRenewal, time.AfterFunc(time.Until(w.firstRenewal), n.fire)
}

func (n *nursery) remove(w *watchdog) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w.position == 0 {
		return
	}
	last := len(n.young) - 1
	moved := n.young[last]
	n.young[w.position-1], moved.position = moved, w.position
	n.young[last], n.young, w.position = nil, n.young[:last], 0
}

// fire gives each lease that is still held its own timer.
func (n *nursery) fire() {
	n.mu.Lock()
	grown := n.young
	n.young, n.due = nil, time.Time{}
	for _, w := range grown {
		w.position = 0
	}
	n.mu.Unlock()
	for _, w := range grown {
		w.arm()
	}
}
