// Package spool reads a whole request body, so that it can be looked at and then
// passed on unchanged. Large bodies go to a temporary file.
package spool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sync/semaphore"
)

const (
	// MaxInMemory is the largest body that needs no file.
	MaxInMemory = 256 << 10

	// MaxLoad is the largest body that Load brings into memory.
	MaxLoad = 16 << 20
)

var (
	// ErrTooLarge means that a body is over the limit of Read or Load.
	ErrTooLarge = errors.New("the body is too large")

	// ErrDisk marks a failure of the temporary file, as opposed to the client.
	ErrDisk = errors.New("cannot use a temporary file for the request body")

	// loaded bounds the memory that all calls of Load use together.
	loaded = semaphore.NewWeighted(2 * MaxLoad)
)

// Body is a request body. The zero value is an empty one.
type Body struct {
	file *os.File // holds the first inFile bytes; it has no name, so a crash leaves nothing
	rest []byte   // holds the others

	inFile int64
	named  bool // the file could not be removed while open, as on Windows
}

// Of returns a body that is already in memory.
func Of(content []byte) *Body { return &Body{rest: content} }

// Read fills an empty body from r, whose declared length is -1 if unknown. On
// any error the body keeps every byte that was taken from r.
func (b *Body) Read(r io.Reader, declared, limit int64) error {
	if declared > limit {
		return ErrTooLarge
	}
	// A declared length is only a claim, so it reserves little.
	b.rest = make([]byte, 0, min(max(declared, 0), 16<<10)+1)
	for {
		if len(b.rest) > MaxInMemory {
			if err := b.spill(); err != nil {
				return fmt.Errorf("%w: %w", ErrDisk, err)
			}
		} else if len(b.rest) == cap(b.rest) {
			b.rest = slices.Grow(b.rest, min(max(3*len(b.rest), 2<<10), MaxInMemory+1-len(b.rest)))
		}
		n, err := r.Read(b.rest[len(b.rest):cap(b.rest)])
		b.rest = b.rest[:len(b.rest)+n]
		switch {
		case b.Size() > limit:
			return ErrTooLarge
		case err == nil:
		case err != io.EOF: // only a bare EOF is a clean end
			return err
		case b.Size() < declared:
			return io.ErrUnexpectedEOF
		default:
			return nil
		}
	}
}

func (b *Body) spill() (err error) {
	if b.file == nil {
		if b.file, err = os.CreateTemp("", "idemlock-body-"); err != nil {
			return err
		}
		b.named = os.Remove(b.file.Name()) != nil
	}
	if _, err := b.file.Write(b.rest); err != nil {
		return err
	}
	b.inFile, b.rest = b.inFile+int64(len(b.rest)), b.rest[:0]
	return nil
}

// Size returns the body's length.
func (b *Body) Size() int64 { return b.inFile + int64(len(b.rest)) }

// Reader returns a new reader of the whole body.
func (b *Body) Reader() io.Reader {
	if b.file == nil {
		return bytes.NewReader(b.rest)
	}
	return io.MultiReader(io.NewSectionReader(b.file, 0, b.inFile), bytes.NewReader(b.rest))
}

// Head returns the body if it is in memory, and otherwise its first kilobyte.
func (b *Body) Head() []byte {
	if b.inFile == 0 {
		return b.rest
	}
	head := make([]byte, 1<<10)
	n, _ := b.file.ReadAt(head, 0) // a failure shows when the body is read
	return head[:n]
}

// Load calls use with the whole body, which it must not change or keep.
func (b *Body) Load(use func([]byte) error) error {
	if b.file == nil {
		return use(b.rest)
	}
	if b.Size() > MaxLoad {
		return ErrTooLarge
	}
	_ = loaded.Acquire(context.Background(), b.Size()) // fails only with its context
	defer loaded.Release(b.Size())
	content := make([]byte, b.Size())
	if _, err := io.ReadFull(b.Reader(), content); err != nil {
		return fmt.Errorf("%w: %w", ErrDisk, err)
	}
	return use(content)
}

// Close frees the temporary file, if there is one.
func (b *Body) Close() {
	if b.file != nil {
		_ = b.file.Close()
	}
	if b.named {
		_ = os.Remove(b.file.Name())
	}
}
