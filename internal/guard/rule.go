package guard

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/payload"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/report"
	"github.com/idemlock/idemlock/lockengine"
)

// Rule is one lock or once directive, with its defaults filled in.
type Rule struct {
	Name string
	Keys []*keytemplate.Template

	// Exactly one of these is set.
	Lock *Lock
	Once *Once

	Methods        []string // in upper case; empty for all
	Only, Skip     []Selector
	Lease, MaxHold time.Duration
	MaxBody        int64
	PassMissing    bool
	PassStoreError bool
	Observe        bool

	Host   Host
	Report *report.Report
}

// Lock holds the settings of a lock rule.
type Lock struct {
	Wait, Cooldown time.Duration
	Queue          int
	Busy           *Refusal
}

// Once holds the settings of a once rule.
type Once struct {
	policy.Timing
	Replay         bool
	Caller         *keytemplate.Template // nil for the default
	Header         string                // in canonical form
	HeaderRequired bool
	Ignore         payload.Ignore
	Success        *policy.Success
	MaxResponse    int

	// Rank decides which of two rules applies to a request: the higher.
	Rank int
	// Rivals are the rules of higher rank that come directly after this one.
	Rivals []Rival
	// MayStandDown is set if one of higher rank comes later still, where its
	// matcher cannot be tried in advance.
	MayStandDown bool
	// Elsewhere has a rule's host for each store that remembers operations by their
	// payload, and that does not hear of this rule's through its claims.
	Elsewhere []Host
}

// Rival is a rule together with its matcher.
type Rival struct {
	Rule    *Rule
	Matches func(*http.Request) bool
}

// Selector picks requests by a template's text.
type Selector struct {
	Template *keytemplate.Template
	Values   []string // patterns
}

// takesMethod is true of every method that is not in upper case, since servers
// disagree on what PHP is told of one.
func (rule *Rule) takesMethod(method string) bool {
	return len(rule.Methods) == 0 || slices.Contains(rule.Methods, method) || method != strings.ToUpper(method)
}

// Store is a store as rules use it.
type Store struct {
	Engine *lockengine.Engine
	Shadow *Shadow
	// Scope is equal for two stores in which a key is the same lock.
	Scope string
}

// Host is what a rule needs from the web server.
type Host interface {
	// Retain returns the rule's store, which stays open until Release.
	Retain() (*Store, error)
	Release()

	// Original returns the URL that the client sent.
	Original(*http.Request) *url.URL
	// Placeholder returns the value of one of the server's placeholders.
	Placeholder(r *http.Request, name string) string
	// Client returns the client's address, and its name if the server has authenticated it.
	Client(*http.Request) (address, user string)
	// Forwarding is called just before the application runs.
	Forwarding(*http.Request)
	// Upstream says how far a request came, given what the application returned.
	Upstream(r *http.Request, err error) Upstream
	// Refuse answers with the rule's own handlers, or else by calling Refusal.Write.
	Refuse(http.ResponseWriter, *http.Request, *Refusal) error

	// Annotate publishes a decision to later handlers and logs.
	Annotate(*http.Request, *Decision)
	// Count is called once for each request that the rule applies to.
	Count(*Decision)
	// Observed counts what would have happened under an observing rule.
	Observed(policy.Outcome)
	LeaseLost(key string, reason error)
	StoreFailed(error)
}

// Upstream is how far a request came.
type Upstream int

// The stages.
const (
	NotProxied Upstream = iota // no proxy took it
	NotSent                    // a proxy took it, and provably sent it nowhere
	Sent
	Upgraded
)

// Decision is what a rule did with a request.
type Decision struct {
	Outcome policy.Outcome
	Key     string // several are separated by spaces
	Detail  string // of a refusal
	Cause   Cause  // of a pass

	Waited, Held time.Duration
	WaitedInAll  time.Duration // under all the rules so far
	Uncertain    bool          // the application may still be running
	Repeated     bool          // an inner rule has reported the same outcome
}

// Cause is why a request passed unguarded.
type Cause string

// The causes.
const (
	SafeMethod Cause = "safe_method" // a GET, HEAD or OPTIONS without the key's fields
	Missing    Cause = "missing"
	TooLarge   Cause = "too_large"
	StoreError Cause = "store_error"
	Observing  Cause = "observe"
)

// Causes lists them all.
var Causes = []Cause{SafeMethod, Missing, TooLarge, StoreError, Observing}
