// Command caddy is Caddy with idemlock and two handlers to compare it with, so
// that every figure comes from the same binary.
package main

import (
	"io"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/idemlock/idemlock"
	"github.com/idemlock/idemlock/bench/peer"
)

func main() {
	caddy.RegisterModule(new(peerLock))
	httpcaddyfile.RegisterHandlerDirective("peer_lock", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		p := new(peerLock)
		if !h.Next() || !h.AllArgs(&p.Library, &p.URL) {
			return nil, h.ArgErr()
		}
		return p, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("peer_lock", httpcaddyfile.Before, "invoke")

	caddy.RegisterModule(park{})
	httpcaddyfile.RegisterHandlerDirective("park", func(httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) { return park{}, nil })
	httpcaddyfile.RegisterDirectiveOrder("park", httpcaddyfile.Before, "invoke")
	caddycmd.Main()
}

// peerLock is the least that a handler on another library must do. It reads no
// body, and keeps no metric.
type peerLock struct {
	Library, URL string
	locker       peer.Locker
}

func (*peerLock) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.peer_lock", New: func() caddy.Module { return new(peerLock) }}
}

func (p *peerLock) Provision(caddy.Context) (err error) {
	p.locker, err = peer.New(p.Library, p.URL)
	return err
}

func (p *peerLock) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) (err error) {
	release, err := p.locker.Lock("order:"+r.Header.Get("X-User-Id"), false)
	if err != nil {
		return caddyhttp.Error(http.StatusConflict, err)
	}
	defer func() { _ = release() }() // the response is already written
	return next.ServeHTTP(w, r)
}

// park holds a request until its client leaves, which is Caddy's own cost of a waiter.
type park struct{}

func (park) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.park", New: func() caddy.Module { return new(park) }}
}

func (park) ServeHTTP(_ http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	// net/http watches for the client to leave only once the body has been read.
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		return err
	}
	<-r.Context().Done()
	return nil
}
