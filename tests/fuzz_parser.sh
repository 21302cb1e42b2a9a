#!/bin/sh
# Fuzzes the description parser, starting from every description in the repository.
# Usage: fuzz_parser.sh FUZZER [LIBFUZZER_OPTION...]    (such as -max_total_time=600)
set -eu
tests=$(dirname "$0")
corpus=$(mktemp -d)
trap 'rm -rf "$corpus"' EXIT
"$@" -seed="${BESPOKE_TEST_SEED:-1}" -max_len=2048 -timeout=60 -verbosity=0 \
    "$corpus" "$tests/formats" "$tests/../templates/formats"
