package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/idemlock/idemlock/internal/guard"
	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/policy"
)

func init() { caddy.RegisterModule(new(Lock)) }

const defaultQueue = 1000

// Lock lets one request at a time through for each key.
type Lock struct {
	// Templates of the keys, such as order:{header.X-User-Id}:{json.product_id}.
	// They are taken all or none.
	Keys []string `json:"keys"`

	// How long a request may queue. By default it is refused at once.
	Wait caddy.Duration `json:"wait,omitempty"`

	// How many requests may queue for one key on one gateway. The default is 1000.
	Queue uint `json:"queue,omitempty"`

	// The status of the refusal busy. The default is 409, or 429 with Wait.
	Status uint `json:"status,omitempty"`

	// How long to keep the lock after the response.
	Cooldown caddy.Duration `json:"cooldown,omitempty"`

	Rule
}

// CaddyModule implements caddy.Module.
func (*Lock) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.lock", New: func() caddy.Module { return new(Lock) }}
}

// Provision implements caddy.Provisioner.
func (l *Lock) Provision(ctx caddy.Context) error { return l.provision(ctx, "lock", l) }

func (l *Lock) setKeys(keys []string) error {
	l.Keys = keys
	return nil
}

func (l *Lock) options() options {
	return options{
		"wait":     durationOrZero(&l.Wait),
		"queue":    positive(number(&l.Queue), &l.Queue),
		"status":   positive(number(&l.Status), &l.Status),
		"cooldown": durationOrZero(&l.Cooldown),
	}
}

func (l *Lock) compile() (*guard.Rule, error) {
	rule, err := l.Rule.compile(policy.LockReasons)
	if err != nil {
		return nil, err
	}
	if len(l.Keys) == 0 || len(l.Keys) > guard.MaxKeys {
		return nil, fmt.Errorf("lock needs from 1 to %d keys: write lock [<matcher>] <key>..., as in lock /order.php order:{form.id}", guard.MaxKeys)
	}
	for _, key := range l.Keys {
		template, err := keytemplate.Parse(key, dialect)
		if err != nil {
			return nil, err
		}
		rule.Keys = append(rule.Keys, template)
	}
	status := http.StatusConflict
	if l.Wait > 0 {
		status = http.StatusTooManyRequests
	}
	if status = cmp.Or(int(l.Status), status); status < 400 || status > 599 {
		return nil, errors.New("status must be from 400 to 599: for any other answer write an on busy block with respond")
	}
	rule.Lock = &guard.Lock{
		Wait: time.Duration(l.Wait), Cooldown: time.Duration(l.Cooldown),
		Queue: cmp.Or(int(l.Queue), defaultQueue), Busy: guard.NewBusy(status),
	}
	return rule, errors.Join(notNegative("wait", &l.Wait), notNegative("cooldown", &l.Cooldown))
}

func (l *Lock) crossCheck() error {
	if l.Queue > 0 && l.Wait == 0 {
		return errors.New("nobody queues without a wait: write one too, as in wait 3s")
	}
	return nil
}

var (
	_ caddy.Provisioner           = (*Lock)(nil)
	_ caddyhttp.MiddlewareHandler = (*Lock)(nil)
)
