#!/bin/sh
# Runs every test, with the race detector and against real servers, which the
# tests start on loopback. Arguments go to go test, as in -run TestFlashSale.
set -eu
cd "$(dirname "$0")/.."

# Caddy compiles while the packages install. All builds share these flags, and so
# that compilation.
go build -race -trimpath ./caddymodule github.com/caddyserver/caddy/v2/modules/standard &
compiling=$!
integration/install.sh || { kill $compiling; exit 1; }
wait $compiling

exec go test -race -trimpath -vet=off -tags integration -count 1 -p 2 -parallel 6 -timeout 20m ./... "$@"
