#!/usr/bin/env bash
# Runs the tests that need no cluster, for `make test` and `make test-root`, which first build and fetch what they need.
# With cargo-nextest all suites share one pool. Without it they run one after another.
#
# Usage: test.sh [CARGO FLAG]...    such as --test hub
#
# ROOT_TESTS says what becomes of the tests whose names end in _needs_root:
#   auto   run them if this user is root or has sudo with no password, and else list them (the default)
#   yes    run them, or fail
#   no     list them
#   only   run them and no others, or fail
set -euo pipefail
cd "$(dirname "$0")/.."

debug=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
# The binary has just been built, so an edit during the run must not make the later tests call it stale.
export WAYSTATION_BIN=${WAYSTATION_BIN:-$debug/waystation}
# The tests spend most of their time waiting, so more of them than cores can run at once.
threads=${TEST_THREADS:-4}
root_tests=${ROOT_TESTS:-auto}

has_root() {
  [[ $EUID == 0 ]] || sudo --non-interactive true 2>/dev/null
}

if [[ $root_tests == auto ]]; then
  if has_root; then root_tests=yes; else root_tests=no; fi
fi
case $root_tests in
  yes) filter=() ;;
  no) filter=(--skip _needs_root) ;;
  only) filter=(_needs_root) ;;
  *)
    echo "test.sh: ROOT_TESTS must be auto, yes, no or only" >&2
    exit 2
    ;;
esac
if [[ $root_tests != no ]] && ! has_root; then
  echo "test.sh: the tests of a power cut, and the one that calls as another user, need root or sudo with no password" >&2
  exit 1
fi

status=0
if cargo nextest --version >/dev/null 2>&1; then
  cargo test --workspace --locked --no-run "$@"
  "$debug/with-api-server" cargo nextest run --workspace --locked --test-threads="$threads" "$@" -- "${filter[@]}" || status=1
  # nextest runs no doc tests.
  if [[ $# == 0 && $root_tests != only ]]; then cargo test --workspace --locked --doc --quiet || status=1; fi
else
  cargo test --workspace --locked --no-fail-fast "$@" -- --test-threads="$threads" "${filter[@]}" || status=1
fi

if [[ $root_tests == no ]]; then
  echo
  echo "NOT RUN: these tests need root, or sudo with no password. Run them with: make test-root"
  grep -rEo 'fn \w+_needs_root' e2e/tests | sort | sed 's/^/  /; s/:fn /: /'
fi
exit "$status"
