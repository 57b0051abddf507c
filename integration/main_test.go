//go:build integration

// These tests run the built binary in front of real PHP and real stores.
package integration

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/idemlock/idemlock/internal/testbed"
)

var (
	long = flag.Bool("long", false, "run the long form of the fault suite")
	seed = flag.Uint64("seed", 1, "the seed of the fault suite")

	buildDir    string
	shopRoot, _ = filepath.Abs("shop")
)

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "idemlock-build-"); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	code := m.Run()
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

// built returns a function that builds a binary when a test first needs it.
func built(name, override string, command string) func(*testing.T) string {
	build := sync.OnceValues(func() (string, error) {
		path := cmp.Or(os.Getenv(override), filepath.Join(buildDir, name))
		if os.Getenv(override) != "" {
			return path, nil
		}
		cmd := exec.Command("sh", "-c", command, "sh", path)
		cmd.Dir = ".."
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", command, err, output)
		}
		return path, nil
	})
	return func(t *testing.T) string {
		t.Helper()
		path, err := build()
		testbed.Must(t, err)
		return path
	}
}

// The variables name binaries that are already built.
var (
	caddyWithRace  = built("race", "IDEMLOCK_RACE_BINARY", `go build -race -trimpath -o "$1" ./cmd/caddy`)
	caddyAsUsers   = built("xcaddy", "IDEMLOCK_BINARY", `./xcaddy.sh --output "$1"`)
	caddyWithParts = built("parts", "IDEMLOCK_PARTS_BINARY", `go build -race -trimpath -tags integration -o "$1" ./integration/partscaddy`)
)
