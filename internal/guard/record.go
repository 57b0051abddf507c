package guard

import (
	"fmt"

	"github.com/idemlock/idemlock/internal/capture"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/wire"
)

// recordVersion is the first field of what a once rule stores. The others are
// the result, the flags, three digests and, if it has one, the response.
const recordVersion = 1

// record is what duplicates learn of an attempt.
type record struct {
	policy.Attempt
	response capture.Stored
}

func (r *record) encode() []byte {
	size := 64
	if r.HasResponse {
		size += 64*len(r.response.Edits) + len(r.response.Body)
	}
	b := wire.AppendInt(wire.AppendInt(make([]byte, 0, size), recordVersion), r.Result)
	b = wire.AppendFlags(b, r.HasResponse, r.Seen, r.Received)
	b = append(append(append(b, r.Payload[:]...), r.Caller[:]...), r.Successor[:]...)
	if r.HasResponse {
		return r.response.Append(b)
	}
	return b
}

func decodeRecord(data []byte) (r record, err error) {
	in := wire.Reader{Rest: data}
	if version := in.Int(); version != recordVersion {
		return r, fmt.Errorf("a stored outcome has format version %d, and this release reads %d", version, recordVersion)
	}
	r.Result = policy.Result(in.Int())
	in.Flags(&r.HasResponse, &r.Seen, &r.Received)
	in.Fill(r.Payload[:])
	in.Fill(r.Caller[:])
	in.Fill(r.Successor[:])
	if r.HasResponse {
		r.response.Read(&in)
	}
	if status := r.response.Status; in.Err != nil || r.HasResponse && (status < 200 || status > 999) {
		return r, fmt.Errorf("a stored outcome: %w", wire.ErrDamaged)
	}
	return r, nil
}
