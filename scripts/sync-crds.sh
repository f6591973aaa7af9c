#!/usr/bin/env bash
# Writes the chart's CRDs from `waystation crds`. Set WAYSTATION_BIN to use a binary that is already built.
# Usage: sync-crds.sh [FOLDER]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=${1:-$root/charts/waystation/files/crds}

if [[ -n ${WAYSTATION_BIN:-} ]]; then
  crds=$("$WAYSTATION_BIN" crds)
else
  crds=$(cargo run --quiet --manifest-path "$root/Cargo.toml" --bin waystation -- crds)
fi

mkdir -p "$folder"
rm -f "$folder"/*.yaml
# One file for each document, named for the resource's plural.
awk -v folder="$folder" '
  function write() {
    if (plural != "") printf "# Written by scripts/sync-crds.sh. Do not edit.\n%s", text > (folder "/" plural ".yaml")
    text = plural = ""
  }
  /^---$/ { write(); next }
  /^    plural: / { plural = $2 }
  { text = text $0 "\n" }
  END { write() }
' <<<"$crds"
