#!/usr/bin/env bash
# Builds earlier releases from git history, for the upgrade tests and the benchmark. It leaves alone what is there already.
#
#   .tools/released/COMMIT/waystation           the binary
#   .tools/released/COMMIT/release/waystation   the optimised binary
#   .tools/released/COMMIT/chart                the Helm chart
#
# Usage: released.sh                the previous release's binary and chart, and the first release's binary
#        released.sh --release      the previous release's optimised binary and its chart
#        released.sh --chart        only its chart
#        released.sh --image NAME   its chart, and its container image
set -euo pipefail

# e2e/src/tools.rs names both commits too, and .ci/run names the previous release's.
previous=e651c64 # 0.2.0
first=688b0e3    # 0.1.0
root=$(cd "$(dirname "$0")/.." && pwd)
released=$root/.tools/released

# Each result is moved into place when it is whole, so an interrupted run leaves nothing that looks finished.
mkdir -p "$released"
scratch=$(mktemp -d "$released/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# unpack COMMIT: puts its sources in $scratch/COMMIT.
unpack() {
  if [[ -d $scratch/$1 ]]; then return; fi
  if ! git -C "$root" cat-file -e "$1^{commit}" 2>/dev/null; then
    echo "released.sh: this checkout lacks the commit $1. Get the history with: git fetch --unshallow" >&2
    exit 1
  fi
  mkdir -p "$scratch/$1" "$released/$1"
  git -C "$root" archive "$1" | tar -x -C "$scratch/$1"
}

# build COMMIT FLAG...: leaves the binary in $scratch/target.
#
# All else goes to this checkout's own target folder, so a dependency that has not changed since is not compiled again.
build() {
  echo "released.sh: building $1"
  unpack "$1"
  # Cargo tells the release's own crates from this checkout's only by their version.
  if [[ $(grep -m1 '^version' "$scratch/$1/Cargo.toml") == "$(grep -m1 '^version' "$root/Cargo.toml")" ]]; then
    echo "released.sh: $1 has this checkout's version. Raise the version in Cargo.toml" >&2
    exit 1
  fi
  local shared
  shared=$(cd "$root" && realpath -m "${CARGO_TARGET_DIR:-target}")
  (cd "$scratch/$1" && CARGO_INCREMENTAL=0 CARGO_BUILD_BUILD_DIR=$shared \
    cargo build --locked --bin waystation --target-dir "$scratch/target" "${@:2}")
}

case "$#:${1:-}" in
  0:)
    for commit in $previous $first; do
      if [[ -x $released/$commit/waystation ]]; then continue; fi
      # With the whole workspace, the dependencies have the features that they have in `make build`.
      flags=(--workspace)
      # The first release compiles these again, with other features. The tests send it few messages.
      if [[ $commit == "$first" ]]; then
        for crate in async-nats axum hyper hyper-util kube-client kube-core kube-runtime reqwest tokio; do
          flags+=(--config "profile.dev.package.$crate.opt-level=0")
        done
      fi
      build "$commit" "${flags[@]}"
      mv "$scratch/target/debug/waystation" "$released/$commit/waystation"
    done
    ;;
  1:--release)
    if [[ ! -x $released/$previous/release/waystation ]]; then
      build "$previous" --release
      mkdir -p "$released/$previous/release"
      mv "$scratch/target/release/waystation" "$released/$previous/release/waystation"
    fi
    ;;
  1:--chart) ;;
  2:--image)
    unpack "$previous"
    # The release names its base image without a registry, which only Docker accepts everywhere.
    sed -i 's|^FROM rust:|FROM docker.io/library/rust:|' "$scratch/$previous/Dockerfile"
    "$root/scripts/image.sh" "$2" "$scratch/$previous"
    ;;
  *)
    echo "usage: released.sh [--release | --chart | --image NAME]" >&2
    exit 2
    ;;
esac

if [[ ! -d $released/$previous/chart ]]; then
  unpack "$previous"
  mv "$scratch/$previous/charts/waystation" "$released/$previous/chart"
fi
