#!/bin/sh
# The mock drivers' longer runs: the race, and with BESPOKE_TEST_FULL=1 every test of a back end.
# Usage: whole.sh GPU_RACE TEST_DEVICE
set -eu
BESPOKE_CACHE=$(mktemp -d)
export BESPOKE_CACHE
trap 'rm -rf "$BESPOKE_CACHE"' EXIT

"$1" f32 0 32 32 64 1 | tee "$BESPOKE_CACHE/table"
grep -Eq '^ +1 +[0-9.]+ +[0-9]+%( +[0-9.]+x)+$' "$BESPOKE_CACHE/table"
if [ "${BESPOKE_TEST_FULL:-}" = 1 ]; then
    "$2" cuda:0
    "$2" hip:1
fi
