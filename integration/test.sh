#!/bin/sh
# Runs every test, with the race detector and against real servers, which the
# tests start on loopback. Arguments go to go test, as in -run TestFlashSale.
set -eu
cd "$(dirname "$0")/.."

integration/install.sh

# The same flags as the gateway that the tests build, so both share one compilation.
exec go test -race -trimpath -vet=off -tags integration -count 1 -p 2 -parallel 6 -timeout 20m ./... "$@"
