//go:build !integration

// Plain go test ./... prints nothing of a passing package but its path, so this
// one's path is the notice.
package leftout

import "testing"

func TestWithServers(t *testing.T) {
	t.Skip("the tests that need PHP, nginx, Redis, ZooKeeper, Chromium or promtool were left out: integration/test.sh runs them")
}
