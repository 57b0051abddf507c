package guard

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/idemlock/idemlock/internal/spool"
)

// isTunnel reports whether the request's body is a WebSocket over HTTP/2 or 3.
func isTunnel(r *http.Request) bool {
	return r.Method == http.MethodConnect && r.ProtoMajor > 1 && (r.Proto == "websocket" || r.Header.Get(":protocol") == "websocket")
}

// Body reads the whole body, once for all rules.
func (req *request) Body() (*spool.Body, error) {
	switch r := req.r; {
	case req.body != nil:
	case req.spooled != nil && r.Body == io.ReadCloser(req.reader):
		if req.body = req.spooled; req.body.Size() > req.rule.MaxBody {
			req.bodyErr = spool.ErrTooLarge
		}
	case r.ContentLength == 0 || r.Body == nil || isTunnel(r):
		req.body = &req.ownBody
	default:
		req.body = &req.ownBody
		if err := req.body.Read(r.Body, r.ContentLength, req.rule.MaxBody); err != nil {
			req.bodyErr = &readError{err}
		}
	}
	return req.body, req.bodyErr
}

// readError is a failure to take the body from the client.
type readError struct{ error }

func (e *readError) Unwrap() error { return e.error }

// bodyReader notes whether anything has asked for the body.
type bodyReader struct {
	from io.Reader
	read atomic.Bool
}

func (b *bodyReader) Read(p []byte) (int, error) {
	b.read.Store(true)
	return b.from.Read(p)
}

func (*bodyReader) Close() error { return nil }

// forward returns the request to pass on, with its body put back.
func (req *request) forward(ctx context.Context) *http.Request {
	r := req.r.WithContext(ctx)
	switch {
	case req.body != &req.ownBody || r.ContentLength == 0 || isTunnel(r):
	case req.bodyErr != nil:
		r.Body = io.NopCloser(io.MultiReader(req.body.Reader(), r.Body))
	default:
		req.spooled, req.reader = req.body, &bodyReader{from: req.body.Reader()}
		r.Body = req.reader
		if r.ContentLength < 0 {
			r.ContentLength, r.TransferEncoding = req.body.Size(), nil
			r.Header["Content-Length"] = []string{strconv.FormatInt(r.ContentLength, 10)}
		}
		delete(r.Header, "Expect")
	}
	return r
}
