#!/bin/sh
# Builds ./caddy, standard Caddy with idemlock from this checkout. It needs only
# Go. Arguments go to xcaddy, so other plugins can be added with --with.
set -eu
cd "$(dirname "$0")"

caddy_version=$(go list -m -f '{{.Version}}' github.com/caddyserver/caddy/v2)

# The module is not published, so it needs a version before its replacement.
exec go run github.com/caddyserver/xcaddy/cmd/xcaddy@v0.4.5 build "$caddy_version" \
	--with github.com/idemlock/idemlock@v0.0.0=. --output ./caddy "$@"
