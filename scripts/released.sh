#!/usr/bin/env bash
# Builds the first release from git history, for the upgrade tests. It leaves alone what is there already.
#
#   .tools/released/COMMIT/waystation   the binary
#   .tools/released/COMMIT/chart        the Helm chart
#
# With `--image NAME` it builds the release's container image with Docker, in place of the binary.
set -euo pipefail

# e2e/src/tools.rs and .ci/run name this commit too.
commit=688b0e3
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$root/.tools/released/$commit

case "$#:${1:-}" in
  0:) image='' ;;
  2:--image) image=$2 ;;
  *)
    echo "usage: released.sh [--image NAME]" >&2
    exit 2
    ;;
esac
if [[ -z $image && -x $folder/waystation && -d $folder/chart ]]; then exit 0; fi

if ! git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "released.sh: this checkout lacks the commit $commit. Get the history with: git fetch --unshallow" >&2
  exit 1
fi

# Each result is moved into place when it is whole, so an interrupted run leaves nothing that looks finished.
mkdir -p "$folder"
source=$(mktemp -d "$folder/source.XXXXXX")
trap 'rm -rf "$source"' EXIT
git -C "$root" archive "$commit" | tar -x -C "$source"

if [[ -n $image ]]; then
  docker build --tag "$image" "$source"
elif [[ ! -x $folder/waystation ]]; then
  echo "released.sh: building the first release ($commit)"
  # The upgrade tests send few messages, so nothing is optimised.
  (cd "$source" && CARGO_INCREMENTAL=0 cargo build --locked --package waystation --bin waystation \
    --target-dir target --config 'profile.dev.package."*".opt-level=0')
  mv "$source/target/debug/waystation" "$folder/waystation"
fi
[[ -d $folder/chart ]] || mv "$source/charts/waystation" "$folder/chart"
