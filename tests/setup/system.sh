#!/usr/bin/env bash
# Installs what this machine lacks for a job: `system.sh demo|build|test|lint`.
set -euo pipefail

job=$1
rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../../Cargo.toml")
missing=()

# Takes a command that succeeds if a dependency is present, and the Debian packages for it.
need() {
    eval "$1" >/dev/null 2>&1 || missing+=("${@:2}")
}

need 'command -v cc && command -v c++' build-essential
if [[ $job != demo ]]; then
    # librdkafka is built from source, against these.
    need 'pkg-config --exists openssl zlib' pkg-config libssl-dev zlib1g-dev
fi
if [[ $job == test || $job == lint ]]; then
    need "python3 -c 'import ensurepip, tomllib'" python3 python3-venv
fi
if [[ $job == test ]]; then
    need 'command -v openssl' openssl
    need 'command -v curl' curl
    need 'test -x /usr/sbin/logrotate' logrotate
    need 'command -v zstd' zstd
    need "/usr/bin/python3 -c 'import oauthlib.oauth2'" python3-oauthlib
    need 'command -v chromium' chromium
    need 'command -v javac' default-jdk-headless
    need 'command -v mvn' maven
    need 'test -d /usr/share/activemq -a -e /usr/share/java/xstream.jar' activemq libxstream-java
fi

if ((${#missing[@]})); then
    install="apt-get update && apt-get install --yes --no-install-recommends ${missing[*]}"
    if ! command -v apt-get >/dev/null; then
        echo "Install what Debian calls ${missing[*]}, and run make again." >&2
        exit 1
    elif ((EUID == 0)); then
        shell=(sh)
    elif sudo --non-interactive true 2>/dev/null; then
        shell=(sudo sh)
    else
        printf 'This needs packages that only root can install. Run this, and then make again:\n\n' >&2
        printf "    sudo sh -c '%s'\n\n" "$install" >&2
        exit 1
    fi
    echo "Installing the Debian packages ${missing[*]}"
    "${shell[@]}" -c "export DEBIAN_FRONTEND=noninteractive; $install"
fi

found=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) || found=0
if ! printf '%s\n' "$rust" "$found" | sort --version-sort --check=quiet; then
    echo "Installing Rust $rust with rustup, for this checkout"
    rustup toolchain install --profile minimal "$rust"
    rustup override set "$rust"
fi
if [[ ! -d $(rustc --print target-libdir --target wasm32-wasip2) ]]; then
    echo "Installing Rust's target wasm32-wasip2 with rustup"
    rustup target add wasm32-wasip2
fi
if [[ $job == lint ]] && ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
    echo "Installing rustfmt and Clippy with rustup"
    rustup component add rustfmt clippy
fi
