package caddymodule

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/zkstore"
)

func init() { caddy.RegisterModule(new(ZooKeeperStore)) }

// ZooKeeperStore keeps locks in a ZooKeeper ensemble.
type ZooKeeperStore struct {
	// The members, as host:port. One {env.NAME} may hold several, with spaces between.
	Servers []string `json:"servers"`

	// The node under which locks live. The default is /idemlock.
	Root string `json:"root,omitempty"`

	// For digest authentication. Only this user may then touch the locks.
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`

	// Connect with TLS. Any of the files implies it.
	TLS bool `json:"tls,omitempty"`

	// A PEM file of the authorities to trust, in place of the system's.
	TLSCA string `json:"tls_ca,omitempty"`

	// PEM files of this gateway's certificate and key.
	TLSCert string `json:"tls_cert,omitempty"`
	TLSKey  string `json:"tls_key,omitempty"`

	// How long a dead gateway's locks last. The default is 10s.
	SessionTimeout caddy.Duration `json:"session_timeout,omitempty"`

	// How long to wait for ZooKeeper. The default is 1s.
	Timeout caddy.Duration `json:"timeout,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*ZooKeeperStore) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: storeNamespace + ".zookeeper", New: func() caddy.Module { return new(ZooKeeperStore) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (s *ZooKeeperStore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseStoreSegment(d, list("<host:port>...", &s.Servers), options{
		"root":            text("<path>", &s.Root),
		"auth":            text("<user> <password>", &s.Username, &s.Password),
		"tls":             flag(&s.TLS),
		"tls_ca":          text("<file>", &s.TLSCA),
		"tls_client_auth": text("<certificate file> <key file>", &s.TLSCert, &s.TLSKey),
		"session_timeout": duration(&s.SessionTimeout),
		"timeout":         duration(&s.Timeout),
	})
}

// Spec implements StoreModule.
func (s *ZooKeeperStore) Spec() (StoreSpec, error) {
	return StoreSpec{New: s.newStore}, errors.Join(
		expandList(&s.Servers), expandAll(&s.Root, &s.Username, &s.Password, &s.TLSCA, &s.TLSCert, &s.TLSKey),
		notNegative("session_timeout", &s.SessionTimeout), notNegative("timeout", &s.Timeout),
	)
}

func (s *ZooKeeperStore) newStore() (lockengine.Store, error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	return zkstore.New(s.Servers, zkstore.Options{
		Root: s.Root, Username: s.Username, Password: s.Password, TLS: config,
		SessionTimeout: time.Duration(s.SessionTimeout), Timeout: time.Duration(s.Timeout),
	})
}

func (s *ZooKeeperStore) tlsConfig() (config *tls.Config, err error) {
	if s.TLS || s.TLSCA != "" || s.TLSCert != "" {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if s.TLSCA != "" {
		pem, err := os.ReadFile(s.TLSCA)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", s.TLSCA)
		}
	}
	if s.TLSCert != "" {
		config.Certificates = make([]tls.Certificate, 1)
		config.Certificates[0], err = tls.LoadX509KeyPair(s.TLSCert, s.TLSKey)
	}
	return config, err
}

var _ StoreModule = (*ZooKeeperStore)(nil)
