package testbed

import (
	"context"
	"fmt"
	"strings"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Proxy is a TCP proxy that can lose or delay a server's replies.
type Proxy struct {
	Addr  string
	t     T
	proxy *toxiproxy.Proxy
}

// StartProxy starts a proxy to upstream.
func StartProxy(t T, upstream string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: Addr(t), t: t}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p.proxy = toxiproxy.NewProxy(server, upstream, p.Addr, upstream)
	Must(t, p.proxy.Start())
	t.Cleanup(p.proxy.Stop)
	return p
}

// DropReplies lets requests through and discards the replies, until Heal.
func (p *Proxy) DropReplies() { p.add("timeout", "downstream", `"timeout":0`) }

// DelayReplies holds each reply back, until Heal.
func (p *Proxy) DelayReplies(d time.Duration) {
	p.add("latency", "downstream", fmt.Sprintf(`"latency":%d`, d.Milliseconds()))
}

// Throttle limits how fast requests pass, until Heal.
func (p *Proxy) Throttle(kilobytesASecond int) {
	p.add("bandwidth", "upstream", fmt.Sprintf(`"rate":%d`, kilobytesASecond))
}

func (p *Proxy) add(kind, stream, attributes string) {
	p.t.Helper()
	_, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(
		fmt.Sprintf(`{"type":%q,"stream":%q,"attributes":{%s}}`, kind, stream, attributes)))
	Must(p.t, err)
}

// Heal ends the fault. Connections that lost replies are closed.
func (p *Proxy) Heal() { p.proxy.Toxics.ResetToxics(context.Background()) }

// Stop closes all connections and accepts no more.
func (p *Proxy) Stop() { p.proxy.Stop() }

// Cut closes all connections, with whatever was on its way, and ends any fault.
func (p *Proxy) Cut() {
	p.t.Helper()
	p.Stop()
	p.Heal()
	Await(p.t, "the proxy's port", p.proxy.Start) // a child that was just forked may still have it
}
