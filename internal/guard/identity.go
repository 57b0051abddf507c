package guard

import (
	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/php"
	"github.com/idemlock/idemlock/internal/policy"
)

// Caller implements keytemplate.Request.
func (req *request) Caller() (digest.Sum, error) {
	id, err := req.identify()
	if err != nil {
		return digest.Sum{}, err
	}
	return id.Caller("").ID, nil
}

// identify returns who sent the request, by the rule's caller template if it has one.
func (req *request) identify() (*policy.Identity, error) {
	if req.identity != nil {
		return req.identity, nil
	}
	if once := req.rule.Once; once == nil || once.Caller == nil {
		req.identity = req.defaultIdentity(req.ignores)
		return req.identity, nil
	}
	keys, err := req.rule.Once.Caller.AppendKeys(nil, req)
	if err != nil {
		return nil, err
	}
	req.identity = &policy.Identity{Explicit: true, Credentials: []policy.Credential{{Source: policy.FromServer, Name: "caller", Value: keys[0]}}}
	return req.identity, nil
}

func (req *request) ignores(source php.Source, name string) bool {
	once := req.rule.Once
	return once != nil && (once.isKeyHeader(source, name) || once.Ignore.Name(source, name))
}

func (once *Once) isKeyHeader(source php.Source, name string) bool {
	return source == php.Header && name == once.Header
}

func (req *request) defaultIdentity(ignored func(php.Source, string) bool) *policy.Identity {
	address, user := req.rule.Host.Client(req.r)
	id := &policy.Identity{Address: address, UserAgent: req.r.Header.Get("User-Agent")}
	id.Credentials = policy.Credentials(nil, req.r.Header, ignored)
	if user != "" {
		id.Credentials = append(id.Credentials, policy.Credential{Source: policy.FromServer, Name: "user", Value: user})
	}
	if tls := req.r.TLS; tls != nil && len(tls.PeerCertificates) > 0 {
		id.Credentials = append(id.Credentials, policy.Credential{Source: policy.FromServer, Name: "certificate", Value: string(tls.PeerCertificates[0].Raw)})
	}
	return id
}
