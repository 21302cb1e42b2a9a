# shellcheck shell=bash
# What the scripts share: where things are, and installing what is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Downloads, Python tools and the llama.cpp build. Safe to delete.
tools=${BESPOKE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/bespoke-tools}
mkdir -p "$tools"

# need_packages NAME...: installs the Debian packages that are missing. Elsewhere it names them.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This needs your system's equivalents of these Debian packages: $*" >&2
        return
    fi
    local name missing=() sudo=()
    for name in "$@"; do
        [ "$(dpkg-query -W -f='${db:Status-Status}' "$name" 2>/dev/null)" = installed ] ||
            missing+=("$name")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

need_build_packages() {
    need_packages gcc libc6-dev binutils meson ninja-build pkg-config \
        libsqlite3-dev libhwloc-dev libxxhash-dev libjansson-dev libcurl4-openssl-dev
    need_packages "libgccjit-$(gcc -dumpversion | cut -d. -f1)-dev"
}

# need_python REQUIREMENT...: a private Python environment in $tools/venv.
need_python() {
    need_packages python3-venv
    [ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet "$@" >&2
}

# configure FOLDER [MESON_OPTION...]
configure() {
    if [ ! -f "$1/build.ninja" ]; then
        meson setup "$1" "$root" "${@:2}"
    else
        { [ $# -eq 1 ] || meson configure "$@"; } && ninja -C "$1" build.ninja
    fi
}

# [ninja_target=NAME] build FOLDER [MESON_OPTION...]: compiles that target, or else everything.
build() {
    local folder=$root/$1 log
    [ -f "$folder/build.ninja" ] || echo "Building in $folder" >&2
    log=$(configure "$folder" "${@:2}" 2>&1) || { echo "$log" >&2 && return 1; }
    ninja -C "$folder" --quiet "${ninja_target:-all}" | sed '/^ninja: no work to do/d' >&2
}
