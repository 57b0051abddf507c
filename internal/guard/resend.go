package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http/httptrace"
	"sync/atomic"
)

var errResend = errors.New("the connection to the application closed before its response, and a guarded request is not sent twice")

// sendWatch keeps Go's transport from sending a request again when a reused
// connection drops. It does that to requests without a body, unasked.
type sendWatch struct {
	cancel     context.CancelCauseFunc
	trace      httptrace.ClientTrace
	sent       atomic.Bool
	unanswered atomic.Bool
}

func (s *sendWatch) watch(ctx context.Context) context.Context {
	s.trace.GotConn = s.gotConn
	s.trace.GotFirstResponseByte = func() { s.unanswered.Store(false) }
	return httptrace.WithClientTrace(ctx, &s.trace)
}

// gotConn is called just before each attempt is written.
func (s *sendWatch) gotConn(info httptrace.GotConnInfo) {
	s.sent.Store(true)
	if !s.unanswered.Swap(true) {
		return
	}
	s.cancel(errResend)
	// HTTP/1 writes before it looks at the context. HTTP/2 looks first, and
	// shares its connection.
	if c, ok := info.Conn.(*tls.Conn); !ok || c.ConnectionState().NegotiatedProtocol != "h2" {
		_ = info.Conn.Close()
	}
}

func (s *sendWatch) sentAny() bool { return s != nil && s.sent.Load() }
