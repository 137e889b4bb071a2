#!/usr/bin/env bash
# Builds the `leveret` command for people who have no Rust: a binary, and a Python wheel that installs the same binary.
#
#   package.sh [--profile NAME] [--test] [-- MATURIN_OPTION...]
#
# --profile  the Cargo profile (release). `dev` reuses the dependencies of a debug build.
# --test     then install the wheel in a new virtual environment, and use it as a pull request's job and hook would
#
# Both files land in target/dist. The binary needs only the C library and libgcc of the system. For one that needs
# nothing, add Rust's musl target and pass `-- --target x86_64-unknown-linux-musl`.
set -euo pipefail
cd "$(dirname "$0")/.."

profile=release
should_test=false
while (($#)); do
    case $1 in
        --profile) profile=${2:?--profile needs a name} && shift ;;
        --test) should_test=true ;;
        --) shift && break ;;
        *) echo "usage: $0 [--profile NAME] [--test] [-- MATURIN_OPTION...]" >&2 && exit 2 ;;
    esac
    shift
done

dist=$PWD/target/dist
tools=$PWD/target/package-tools
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

build() {
    [[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check 'maturin>=1.9,<2'
    rm -rf "$dist"
    # The audit fails if the binary needs a library that a plain Linux system does not have.
    "$tools/bin/maturin" build --profile "$profile" --auditwheel check --out "$dist" "$@"
    python3 -m zipfile --extract "$dist"/*.whl "$scratch/wheel"
    install -m 755 "$scratch"/wheel/*.data/scripts/leveret* "$dist"
    ls -l "$dist"
}

# Runs a command that must exit 1, as a check does that finds a mistake, and must print `text`.
fails_with() {
    local text=$1 status=0
    shift
    "$@" >"$scratch/output" || status=$?
    cat "$scratch/output"
    ((status == 1)) && grep -qF -- "$text" "$scratch/output"
}

test_as_a_user() {
    "$dist/leveret" --version
    python3 -m venv "$scratch/user"
    "$scratch/user/bin/pip" install --quiet --disable-pip-version-check --no-index "$dist"/*.whl
    "$tools/bin/pip" install --quiet --disable-pip-version-check pre-commit
    export PATH=$scratch/user/bin:$PATH PRE_COMMIT_HOME=$scratch/pre-commit

    # pre-commit takes hooks from a repository. One with only the hooks' file saves it cloning all of this one.
    git init --quiet "$scratch/hooks"
    cp .pre-commit-hooks.yaml "$scratch/hooks"
    git -C "$scratch/hooks" add --all
    git -C "$scratch/hooks" -c user.name=test -c user.email=test@localhost commit --quiet --message Hooks

    cp -R tests/data/manifests/shop "$scratch/shop"
    cd "$scratch/shop"
    leveret check main
    leveret route main --messages routes.jsonl
    fails_with '::error file=k8s/shipping.yaml,line=1,' leveret check k8s --format github
    fails_with 'loses "billing"' leveret diff main k8s --fail-on loss
    leveret run main --duration 200ms

    rm -r main
    git init --quiet
    git add --all
    fails_with 'at: k8s/shipping.yaml:1' "$tools/bin/pre-commit" try-repo "$scratch/hooks" leveret-check-system --all-files
}

build "$@"
if $should_test; then test_as_a_user; fi
