// Package idemlock adds the lock and once directives to the Caddy that imports
// it. They protect an unchanged application from duplicate and racing requests.
//
// For locks in a Go program of your own, see the package lockengine.
package idemlock

import _ "github.com/idemlock/idemlock/caddymodule" // registers the modules
