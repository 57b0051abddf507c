package spool_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"github.com/idemlock/idemlock/internal/spool"
)

// What the body has and what the client has yet to send always make up the whole.
func TestNoByteIsLost(t *testing.T) {
	content := make([]byte, 3*spool.MaxInMemory)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	for _, size := range []int{0, 1, 16 << 10, spool.MaxInMemory, spool.MaxInMemory + 1, len(content)} {
		for _, declared := range []int64{-1, int64(size)} {
			for limit, want := range map[int64]error{int64(size): nil, int64(size) - 1: spool.ErrTooLarge} {
				var body spool.Body
				client := iotest.HalfReader(bytes.NewReader(content[:size]))
				err := body.Read(client, declared, limit)
				whole, _ := io.ReadAll(io.MultiReader(body.Reader(), client))
				if body.Close(); !errors.Is(err, want) || !bytes.Equal(whole, content[:size]) {
					t.Errorf("size %d, declared %d, limit %d: %d bytes, %v", size, declared, limit, len(whole), err)
				}
			}
		}
	}
}

func TestFailuresAreToldApart(t *testing.T) {
	if err := new(spool.Body).Read(bytes.NewReader(make([]byte, 5)), 6, 100); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a short body: %v", err)
	}
	t.Setenv("TMPDIR", t.TempDir()+"/absent")
	if err := new(spool.Body).Read(bytes.NewReader(make([]byte, 1<<20)), -1, 1<<30); !errors.Is(err, spool.ErrDisk) {
		t.Errorf("no temporary folder: %v", err)
	}
}
