#!/bin/sh
# Usage: test_example.sh DECODER_LAYER
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
BESPOKE_CACHE="$folder" BESPOKE_BUDGET=0 BESPOKE_LOG=plan "$1" >"$folder/output" 2>&1
cat "$folder/output"
grep -q '^19 nodes in 5 passes' "$folder/output"
grep -q '^token 2: -4\.[01]. -1\.[56].$' "$folder/output"
