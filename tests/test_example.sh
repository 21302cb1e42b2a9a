#!/bin/sh
# Usage: test_example.sh FIRST_MATMUL
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
output=$(BESPOKE_CACHE="$folder/a cache" BESPOKE_BUDGET=0 "$1")
echo "$output"
[ "$output" = "-5 -8" ]
