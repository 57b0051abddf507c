package testbed_test

import (
	"net"
	"os/exec"
	"sync"
	"testing"

	"github.com/idemlock/idemlock/internal/testbed"
)

// A child has a copy of every socket from its fork until its exec.
func TestAddrIsFreeWhileOthersStartPrograms(t *testing.T) {
	var wg sync.WaitGroup
	defer wg.Wait()
	done := make(chan struct{})
	defer close(done)
	for range 4 {
		wg.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
					_ = exec.Command("true").Run()
				}
			}
		})
	}
	for range 200 {
		listener, err := net.Listen("tcp", testbed.Addr(t))
		testbed.Must(t, err)
		testbed.Must(t, listener.Close())
	}
}
