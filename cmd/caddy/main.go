// Command caddy is standard Caddy with the idemlock module.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/idemlock/idemlock"
)

func main() {
	caddycmd.Main()
}
