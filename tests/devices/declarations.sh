#!/bin/sh
# Compiles declarations.c against one vendor's headers, or says that they are missing.
# Usage: declarations.sh VENDOR HEADER [FOLDER]
set -eu
here=$(dirname "$0")
folder=${3:-${BESPOKE_HIP_HEADERS:-/opt/rocm/include}}
if [ ! -f "$folder/$2" ]; then
    echo "skipped: there is no $folder/$2"
    exit 77
fi
exec gcc -std=c11 -fsyntax-only "-DFOR_$1" -I"$here/../.." -idirafter "$folder" "$here/declarations.c"
