#!/bin/sh
# Builds belay, and has it mount the volumes of the workload in quickstart.yaml.
set -eu
cd "$(dirname "$0")/.."
CGO_ENABLED=0 go build -o belay ./cmd/belay

belay=./belay
[ "$(id -u)" = 0 ] || belay="sudo $belay"
root=${BELAY_ROOT:-/var/lib/belay}
$belay --root "$root" apply -f examples/quickstart.yaml

echo "To take them away again: $belay${BELAY_ROOT:+ --root $root} delete -f examples/quickstart.yaml" >&2
