package redisnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// scriptCall is one EVALSHA and the operations that it carries.
type scriptCall struct {
	ops []*Op
	cmd *redis.Cmd
}

// exchange makes one round trip, or two if Redis has lost the scripts. An error
// means that the batch should be sent again. Refusals go in each operation.
func (n *Node) exchange(ctx context.Context, batch []*Op) error {
	calls := n.split(batch)
	err := n.roundTrip(ctx, calls, false)
	unknown := slices.DeleteFunc(calls, func(c scriptCall) bool {
		return c.cmd.Err() == nil || !redis.HasErrorPrefix(c.cmd.Err(), "NOSCRIPT")
	})
	if err == nil && len(unknown) > 0 {
		err = n.roundTrip(ctx, unknown, true)
	}
	return err
}

func (n *Node) split(batch []*Op) (calls []scriptCall) {
	if n.config.Cluster {
		for i := range batch {
			calls = append(calls, scriptCall{ops: batch[i : i+1]})
		}
		return calls
	}
	if !slices.ContainsFunc(batch, func(op *Op) bool { return op.script != batch[0].script }) {
		return []scriptCall{{ops: batch}}
	}
	for _, s := range scripts {
		calls = append(calls, scriptCall{ops: slices.DeleteFunc(slices.Clone(batch), func(op *Op) bool { return op.script != s })})
	}
	return calls
}

func (n *Node) command(ctx context.Context, ops []*Op, withSource bool) *redis.Cmd {
	start := len(n.args)
	if s := ops[0].script; withSource {
		n.args = append(n.args, "eval", &s.source, len(ops))
	} else {
		n.args = append(n.args, "evalsha", &s.hash, len(ops))
	}
	for _, op := range ops {
		n.args = append(n.args, &op.Key)
	}
	n.args = append(n.args, &n.config.Channel)
	for _, op := range ops {
		n.args = append(append(n.args, &op.verb), op.args[:]...)
	}
	return redis.NewCmd(ctx, n.args[start:]...)
}

func (n *Node) roundTrip(ctx context.Context, calls []scriptCall, withSource bool) error {
	defer func() { clear(n.args); n.args = n.args[:0] }()
	replicas := 0
	for i := range calls {
		calls[i].cmd = n.command(ctx, calls[i].ops, withSource)
		if slices.ContainsFunc(calls[i].ops, func(op *Op) bool { return op.replicated }) {
			replicas = n.wantedReplicas()
		}
	}

	var wait *redis.Cmd
	if len(calls) == 1 && replicas == 0 && !calls[0].ops[0].Asking {
		_ = n.Client.Process(ctx, calls[0].cmd) // the error is in the command
	} else {
		wait = n.pipeline(ctx, calls, replicas)
	}

	var failure error
	for _, c := range calls {
		failure = errors.Join(failure, c.distribute())
	}
	if wait != nil && failure == nil {
		return confirmReplicas(calls, wait, replicas)
	}
	return failure
}

// pipeline ends with the batch's WAIT, which only covers its own connection.
func (n *Node) pipeline(ctx context.Context, calls []scriptCall, replicas int) (wait *redis.Cmd) {
	pipe := n.Client.Pipeline()
	for _, c := range calls {
		if c.ops[0].Asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, c.cmd) // only queues
	}
	if replicas > 0 {
		deadline, _ := ctx.Deadline()
		patience := min(time.Until(deadline)/2, n.config.Timeout/4)
		wait = pipe.Do(ctx, "wait", replicas, max(patience.Milliseconds(), 1))
	}
	_, _ = pipe.Exec(ctx) // the errors are in the commands
	return wait
}

// distribute gives each operation its reply. It returns an error if the
// connection is of no further use.
func (c scriptCall) distribute() error {
	replies, err := c.cmd.Slice()
	if err == nil && len(replies) != len(c.ops) {
		err = fmt.Errorf("got %d replies to %d operations", len(replies), len(c.ops))
	}
	if err != nil {
		fail(c.ops, err)
		if _, refused := errors.AsType[redis.Error](err); !refused {
			for _, op := range c.ops {
				op.doubtful = true
			}
		} else if !redis.IsReadOnlyError(err) {
			return nil
		}
		return err
	}
	for i, op := range c.ops {
		op.Reply = replies[i]
		op.Err, _ = replies[i].(error)
	}
	return nil
}

// confirmReplicas fails the claims that too few replicas have.
func confirmReplicas(calls []scriptCall, wait *redis.Cmd, wanted int) error {
	got, err := wait.Int()
	if err == nil && got >= wanted {
		return nil
	}
	if err == nil {
		err = fmt.Errorf("%d of %d replicas acknowledged the claim in time", got, wanted)
	}
	for _, c := range calls {
		for _, op := range c.ops {
			if op.replicated && op.OK() {
				op.Err, op.doubtful = err, true
			}
		}
	}
	return nil
}
