package guard

import (
	"errors"
	"fmt"

	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/payload"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/spool"
)

// operation is what a request under a once rule asks for, and who asks.
type operation struct {
	kind           policy.Kind
	idempotencyKey string
	caller         policy.Caller
	payload        digest.Sum
	name           string   // its key in the store
	sequences      []string // the caller's writes on this site
}

func (req *request) operation() (op operation, err error) {
	once := req.rule.Once
	if op.kind = policy.ByRuleKey; len(req.rule.Keys) == 0 {
		if op.idempotencyKey, err = req.idempotencyKey(); err != nil {
			return op, err
		}
		if op.kind = policy.ByIdempotencyKey; op.idempotencyKey == "" {
			op.kind = policy.ByPayload
		}
	}
	id, err := req.identify()
	if err != nil {
		return op, err
	}
	if op.kind == policy.ByRuleKey {
		if err := req.name(&op, id); err != nil {
			return op, err
		}
	}
	body, err := req.Body()
	if errors.Is(err, spool.ErrTooLarge) && op.kind == policy.ByPayload {
		return op, &pass{TooLarge}
	} else if err != nil {
		return op, err
	}
	sent := payload.Request{Method: req.r.Method, Path: req.url().Path, Query: req.url().RawQuery, Header: req.r.Header, Body: body}
	if op.payload, err = payload.Digest(sent, once.Ignore); err != nil || op.kind == policy.ByRuleKey {
		return op, err
	}
	return op, req.name(&op, id)
}

func (req *request) idempotencyKey() (string, error) {
	once := req.rule.Once
	key, err := policy.ParseIdempotencyKey(req.r.Header[once.Header])
	if err == nil && key == "" && once.HeaderRequired && !isSafe(req.r.Method) {
		err = errors.New("it is required, and missing or empty")
	}
	if err != nil {
		return "", fmt.Errorf("header %s: %w", once.Header, err)
	}
	return key, nil
}

// name fills in all of an operation that depends on who sent it. Its key is one of
//
//	shop.example.com/<the rule's key>
//	shop.example.com@key:<digest of the caller and the idempotency key>
//	shop.example.com@payload:<digest of the caller and the payload>
func (req *request) name(op *operation, id *policy.Identity) error {
	op.caller = id.Caller(op.idempotencyKey)
	site := keytemplate.AppendValue(make([]byte, 0, 128), req.site(), false)
	switch op.kind {
	case policy.ByRuleKey:
		req.identity = id // for {caller}
		keys, err := req.rule.Keys[0].AppendKeys(nil, req)
		if err != nil {
			return err
		}
		op.name = string(site) + "/" + keys[0]
	case policy.ByIdempotencyKey:
		op.name = string(digest.Of(append(op.caller.ID[:], op.idempotencyKey...)).AppendHex(append(site, "@key:"...)))
	case policy.ByPayload:
		op.name = string(digest.Of(append(op.caller.ID[:], op.payload[:]...)).AppendHex(append(site, "@payload:"...)))
	}
	op.sequences = req.sequences(site, op.caller.Writer)
	return nil
}
