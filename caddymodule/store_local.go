package caddymodule

import (
	"cmp"
	"path/filepath"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/localstore"
)

func init() { caddy.RegisterModule(new(LocalStore)) }

// LocalStore serves one gateway. It keeps locks in memory and outcomes on disk.
type LocalStore struct {
	// The directory of the outcome file. The default is idemlock in Caddy's
	// data directory.
	Dir string `json:"dir,omitempty"`

	// New operations are refused while this many bytes of outcomes are held.
	// The default is 1 GiB.
	MaxSize uint64 `json:"max_size,omitempty"`
}

// CaddyModule implements caddy.Module.
func (*LocalStore) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: storeNamespace + ".local", New: func() caddy.Module { return new(LocalStore) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (s *LocalStore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseStoreSegment(d, optionalText("[<dir>]", &s.Dir), options{"max_size": size(&s.MaxSize)})
}

// Spec implements StoreModule.
func (s *LocalStore) Spec() (StoreSpec, error) {
	if err := expandAll(&s.Dir); err != nil {
		return StoreSpec{}, err
	}
	dir, err := filepath.Abs(cmp.Or(s.Dir, filepath.Join(caddy.AppDataDir(), appName)))
	limit := cmp.Or(int64(s.MaxSize), localstore.DefaultMaxSize)
	return StoreSpec{
		InProcess: true, Home: dir, MaxSize: limit,
		New: func() (lockengine.Store, error) { return localstore.New(dir, limit), nil },
	}, err
}

var _ StoreModule = (*LocalStore)(nil)
