#!/usr/bin/env bash
# Runs the engine and memory tests under AddressSanitizer or ThreadSanitizer, on the stable toolchain.
# Further arguments go to the test binary: `scripts/sanitize.sh thread stress`.
set -euo pipefail
cd "$(dirname "$0")/.."

sanitizer=${1:-}
if [[ $sanitizer != address && $sanitizer != thread ]]; then
    echo "usage: $0 address|thread [TEST FILTER...]" >&2
    exit 2
fi
shift

target_dir=${CARGO_TARGET_DIR:-$PWD/target}/sanitize-$sanitizer
cargo_flags=(--target "$(rustc --print host-tuple)" --target-dir "$target_dir")

# Makes the standard library's source available to -Zbuild-std.
provide_rust_src() {
    local -r library=lib/rustlib/src/rust/library
    [[ -d $(rustc --print sysroot)/$library ]] && return
    if ! command -v micromamba >/dev/null; then
        rustup component add rust-src
        return
    fi
    local version prefix
    version=$(rustc --version | cut -d' ' -f2)
    prefix=$(mkdir -p "$target_dir" && cd "$target_dir" && pwd)/rust-src-$version
    [[ -d $prefix/$library ]] || micromamba create --quiet --yes --no-deps -p "$prefix" -c conda-forge "rust-src=$version"
    export __CARGO_TESTS_ONLY_SRC_ROOT=$prefix/$library
}

if [[ $sanitizer == thread ]]; then
    # ThreadSanitizer has to see the synchronisation inside std too, or it reports races that are not there.
    provide_rust_src
    cargo_flags+=(-Zbuild-std)
    export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"
else
    # The pool then poisons the blocks that it keeps, so a use after free is reported although no memory was freed.
    RUSTFLAGS="--cfg leveret_address_sanitizer ${RUSTFLAGS:-}"
fi

export RUSTC_BOOTSTRAP=1
export RUSTFLAGS="-Zsanitizer=$sanitizer ${RUSTFLAGS:-}"
export CARGO_PROFILE_DEV_DEBUG=line-tables-only
exec cargo test --locked -p leveret --no-default-features --test engine --test memory "${cargo_flags[@]}" -- "$@"
