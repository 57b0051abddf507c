package guard

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/idemlock/idemlock/internal/capture"
	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/php"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/spool"
)

// Refusal is an answer in the application's place. Its text never quotes the request.
type Refusal struct {
	Reason policy.Outcome
	Status int
	Detail string

	problem, page func() []byte
}

var (
	//go:embed refusal.html
	pageSource   string
	pageTemplate = template.Must(template.New("").Parse(pageSource))
)

// What the page says to a person, by reason.
var advice = map[policy.Outcome][2]string{
	policy.Busy:        {"Please try again in a moment", "Another request is being handled, so this one was not."},
	policy.Duplicate:   {"This was already sent", "An earlier request like this one was received, so this one was not repeated."},
	policy.InProgress:  {"Still working on it", "Your first request is still being handled. Wait a moment, then check before you send it again."},
	policy.Unknown:     {"Please check before you send this again", "An earlier attempt may or may not have gone through, so this one was not repeated."},
	policy.Mismatch:    {"This differs from what was sent before", "Nothing was changed. Go back, reload the page and try again."},
	policy.BadRequest:  {"Something is wrong with this request", "Nothing was changed. Go back, check what you entered and try again."},
	policy.TooLarge:    {"This is too large to send", "Nothing was changed. Go back and try again with less."},
	policy.Unavailable: {"Please try again in a moment", "The site cannot take this request right now. Nothing was changed."},
}

// NewRefusal returns a refusal that can be used for many requests.
func NewRefusal(reason policy.Outcome, status int, detail string) *Refusal {
	f := &Refusal{Reason: reason, Status: status, Detail: detail}
	f.problem = sync.OnceValue(func() []byte {
		body, _ := json.Marshal(map[string]any{ // strings and a number always encode
			"type": "about:blank", "title": http.StatusText(status), "status": status, "reason": reason, "detail": detail,
		})
		return append(body, '\n')
	})
	f.page = sync.OnceValue(func() []byte {
		var page bytes.Buffer
		_ = pageTemplate.Execute(&page, map[string]any{"Title": advice[reason][0], "Advice": advice[reason][1], "Refusal": f})
		return page.Bytes()
	})
	return f
}

// NewBusy returns a lock rule's refusal.
func NewBusy(status int) *Refusal {
	return NewRefusal(policy.Busy, status, "Another request with the same key is being handled. This one did not run.")
}

var (
	unavailable = NewRefusal(policy.Unavailable, http.StatusServiceUnavailable, "The store that guards against duplicates is not available. This request did not run.")
	duplicates  = map[policy.Outcome]*Refusal{
		policy.Duplicate:  NewRefusal(policy.Duplicate, http.StatusConflict, "This operation has already succeeded. This request did not run."),
		policy.InProgress: NewRefusal(policy.InProgress, http.StatusConflict, "This operation is still running. This request did not run."),
		policy.Unknown:    NewRefusal(policy.Unknown, http.StatusConflict, "An earlier attempt at this operation may or may not have taken effect. This request did not run."),
		policy.Mismatch:   NewRefusal(policy.Mismatch, http.StatusUnprocessableEntity, "This idempotency key was already used for a different request. This one did not run."),
	}
)

func (f *Refusal) Error() string { return f.Detail }

// Write sends the built-in answer: a page to a browser, and problem details to others.
func (f *Refusal) Write(w http.ResponseWriter, r *http.Request) {
	contentType, body := "application/problem+json", f.problem
	if strings.HasPrefix(r.Header.Get("Accept"), "text/html") {
		contentType, body = "text/html; charset=utf-8", f.page
	}
	w.Header()["Content-Type"] = []string{contentType}
	w.WriteHeader(f.Status)
	_, _ = w.Write(body()) // nothing can be done for a client that has left
}

func (req *request) refuse(f *Refusal) error {
	req.decision.Detail = f.Detail
	req.answer(f.Reason)
	header := req.w.Header()
	header["Cache-Control"] = []string{"no-store"}
	if f.Reason == policy.Busy || f.Reason == policy.InProgress || f.Reason == policy.Unavailable {
		header["Retry-After"] = []string{"1"}
	}
	// Otherwise net/http waits for a body that the client may be holding back.
	if r := req.r; r.ProtoMajor == 1 && (req.bodyErr != nil || req.body == nil && r.Header["Expect"] != nil) {
		header["Connection"] = []string{"close"}
	}
	return req.rule.Host.Refuse(req.w, req.r, f)
}

// abandon ends the request of a waiter whose client has left.
func (req *request) abandon() error {
	req.decision.Detail = "The client left before its turn."
	if req.rule.Lock != nil {
		req.answer(policy.Busy)
	} else {
		req.answer(policy.InProgress)
	}
	req.w.WriteHeader(capture.StatusClientLeft)
	return nil
}

// pass says that a request is to run unguarded.
type pass struct{ cause Cause }

func (p *pass) Error() string { return "passes unguarded: " + string(p.cause) }

func isSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

// mayLackFields reports whether a request passes without its key's fields.
func (req *request) mayLackFields() (Cause, bool) {
	if isSafe(req.r.Method) {
		return SafeMethod, true
	}
	return Missing, req.rule.PassMissing
}

// unguardable turns the reason why a request has no ticket into a *pass or a *Refusal.
func (req *request) unguardable(err error) error {
	tooLarge := func(detail string) error {
		return NewRefusal(policy.TooLarge, http.StatusRequestEntityTooLarge, detail)
	}
	if p, ok := errors.AsType[*pass](err); ok {
		return p
	}
	if outer, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge(fmt.Sprintf("The request body is larger than %s.", humanize.IBytes(uint64(outer.Limit))))
	}
	req.lacksField = errors.Is(err, keytemplate.ErrMissing)
	switch cause, may := req.mayLackFields(); {
	case req.lacksField && may:
		return &pass{cause}
	case errors.Is(err, spool.ErrDisk):
		req.rule.Host.StoreFailed(err)
		return unavailable
	case errors.Is(err, spool.ErrTooLarge):
		return tooLarge(fmt.Sprintf("The request body is larger than %s.", humanize.IBytes(uint64(req.rule.MaxBody))))
	case errors.Is(err, php.ErrTooLarge):
		return tooLarge(sentence(err))
	case errors.As(err, new(*readError)):
		err = errors.New("the request body ended early or could not be read")
	}
	return NewRefusal(policy.BadRequest, http.StatusBadRequest, sentence(err))
}

func sentence(err error) string {
	text := strings.ReplaceAll(err.Error(), "\n", "; ")
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
