// Package wire has the two building blocks of the stored formats: unsigned
// varints and length-prefixed strings.
package wire

import (
	"encoding/binary"
	"errors"
)

// ErrDamaged means that the input ended in the middle of a field.
var ErrDamaged = errors.New("damaged record")

// AppendInt appends n. A negative n is written as zero.
func AppendInt[T ~int | ~int64](b []byte, n T) []byte {
	return binary.AppendUvarint(b, uint64(max(n, 0)))
}

// AppendText appends s after its length.
func AppendText[T ~string | ~[]byte](b []byte, s T) []byte {
	return append(AppendInt(b, len(s)), s...)
}

// AppendTexts appends a count and then each text.
func AppendTexts(b []byte, texts []string) []byte {
	b = AppendInt(b, len(texts))
	for _, s := range texts {
		b = AppendText(b, s)
	}
	return b
}

// Reader takes fields off the front of Rest. After the first failure Err is
// set and every field reads as zero, so callers check once, at the end.
type Reader struct {
	Rest []byte
	Err  error
}

// Int reads what AppendInt wrote.
func (r *Reader) Int() int64 {
	n, size := binary.Uvarint(r.Rest)
	if size <= 0 || int64(n) < 0 {
		r.Rest, r.Err = nil, ErrDamaged
		return 0
	}
	r.Rest = r.Rest[size:]
	return int64(n)
}

// Count reads a length or a number of items, which cannot exceed the bytes left.
func (r *Reader) Count() int {
	n := r.Int()
	if n > int64(len(r.Rest)) {
		r.Rest, r.Err = nil, ErrDamaged
		return 0
	}
	return int(n)
}

// Text reads what AppendText wrote.
func (r *Reader) Text() string {
	n := r.Count()
	s := string(r.Rest[:n])
	r.Rest = r.Rest[n:]
	return s
}

// Texts reads what AppendTexts wrote.
func (r *Reader) Texts() []string {
	var texts []string
	for range r.Count() {
		texts = append(texts, r.Text())
	}
	return texts
}

// AppendFlags appends one integer whose bits are the flags, the first lowest.
func AppendFlags(b []byte, flags ...bool) []byte {
	bits := 0
	for i, flag := range flags {
		if flag {
			bits |= 1 << i
		}
	}
	return AppendInt(b, bits)
}

// Flags reads what AppendFlags wrote.
func (r *Reader) Flags(flags ...*bool) {
	bits := r.Int()
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}

// Fill reads exactly len(to) bytes.
func (r *Reader) Fill(to []byte) {
	if len(r.Rest) < len(to) {
		r.Rest, r.Err = nil, ErrDamaged
	}
	r.Rest = r.Rest[copy(to, r.Rest):]
}
