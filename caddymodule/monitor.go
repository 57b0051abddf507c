package caddymodule

import (
	"time"

	"go.uber.org/zap"

	"github.com/idemlock/idemlock/internal/report"
	"github.com/idemlock/idemlock/internal/status"
)

// What the gateway has seen since it started, under any config.
var (
	findings = report.New()
	timeline = status.NewTimeline(time.Now())
)

// monitor reports changes in the stores' health, until the config ends.
func (a *App) monitor() {
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-a.ctx.Done():
			return
		case now := <-ticker.C:
			timeline.Advance(now)
			for _, s := range openStores() {
				a.reportHealth(s)
			}
		}
	}
}

func (a *App) reportHealth(s *pooledStore) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, now, logger := s.reported, s.store.Health(), a.logger.With(zap.String("store", s.name))
	s.reported = now
	if now.Err != nil && last.Err == nil {
		logger.Error("store is down", zap.Error(now.Err))
		a.emit("idemlock_store_down", map[string]any{"store": s.name, "error": now.Err.Error()})
	} else if now.Err == nil && last.Err != nil {
		logger.Info("store is back")
		a.emit("idemlock_store_up", map[string]any{"store": s.name})
	}
	if now.Warning != "" && now.Warning != last.Warning {
		logger.Warn(now.Warning)
	}
}

// emit does not wait for the event's handlers, which may be slow.
func (a *App) emit(name string, data map[string]any) { go a.events.Emit(a.ctx, name, data) }

// storeStates has one entry for each name. Stores that differ only in a setting share one.
func storeStates() (states []status.Store) {
	for _, s := range openStores() {
		if len(states) == 0 || states[len(states)-1].Name != s.name {
			states = append(states, status.Store{Name: s.name})
		}
		state, stats := &states[len(states)-1], s.open().Engine.Stats()
		if state.Health.Err == nil {
			state.Health = s.store.Health()
		}
		state.Stats.Locks += stats.Locks
		state.Stats.Claims += stats.Claims
		state.Stats.Waiters += stats.Waiters
	}
	return states
}
