package guard

import (
	"hash/maphash"
	"sync"

	"github.com/idemlock/idemlock/lockengine"
)

const (
	shadowLanes = 64

	// maxLaneBacklog bounds the memory that a slow store can tie up.
	maxLaneBacklog = 64
)

// Shadow plays observed requests against a store, in the background if that can
// stall. The steps of one key run in the order in which they happened.
type Shadow struct {
	store    Store
	inMemory bool
	seed     maphash.Seed
	lanes    [shadowLanes]lane
}

type lane struct {
	mu    sync.Mutex
	steps []func() // the first is running
}

// NewShadow returns a shadow on engine.
func NewShadow(engine *lockengine.Engine, inMemory bool) *Shadow {
	return &Shadow{store: Store{Engine: engine}, inMemory: inMemory, seed: maphash.MakeSeed()}
}

// shadowKeys keeps observed keys apart from enforced ones. Lock rules that
// observe the same request must not take each other for duplicates either.
func shadowKeys(rule *Rule, keys ...string) []string {
	prefix := "observe|"
	if rule != nil && rule.Lock != nil {
		prefix += rule.Name + "|"
	}
	shadowed := make([]string, len(keys))
	for i, key := range keys {
		shadowed[i] = prefix + key
	}
	return shadowed
}

// add queues a step. It refuses an optional one if the lane is behind.
func (s *Shadow) add(key string, optional bool, step func()) bool {
	if s.inMemory {
		step()
		return true
	}
	l := &s.lanes[maphash.String(s.seed, key)%shadowLanes]
	l.mu.Lock()
	defer l.mu.Unlock()
	if optional && len(l.steps) >= maxLaneBacklog {
		return false
	}
	if l.steps = append(l.steps, step); len(l.steps) == 1 {
		go l.run()
	}
	return true
}

func (l *lane) run() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.steps) > 0 {
		step := l.steps[0]
		l.mu.Unlock()
		step()
		l.mu.Lock()
		l.steps[0], l.steps = nil, l.steps[1:]
	}
}
