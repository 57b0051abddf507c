// Package digest names secrets and large values without revealing them.
//
// Digests are part of stored keys and outcomes, so neither this function nor
// what callers feed it may change without a new format version.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
)

// Sum is the first half of a SHA-256.
type Sum [16]byte

// Of returns the digest of b.
func Of(b []byte) Sum {
	full := sha256.Sum256(b)
	return Sum(full[:])
}

// OfStream returns the digest of what write writes.
func OfStream(write func(io.Writer) error) (Sum, error) {
	h := sha256.New()
	err := write(h)
	return Sum(h.Sum(nil)), err
}

// AppendHex appends the digest as 32 hexadecimal digits.
func (s Sum) AppendHex(b []byte) []byte { return hex.AppendEncode(b, s[:]) }
