#!/usr/bin/env bash
# Writes crds/src/previous_release.yaml from the CRDs of a release. It needs the yq that wraps jq, as Debian's does.
# Usage: record-schemas.sh COMMIT
set -euo pipefail
cd "$(dirname "$0")/.."
commit=${1:?usage: record-schemas.sh COMMIT}

schemas=$(
  for plural in destinations dispatchsettings; do
    echo ---
    git show "$commit:charts/waystation/files/crds/$plural.yaml"
  done | yq --slurp --yaml-output --indentless-lists --sort-keys '
    def outline:
      with_entries(
        if .key == "properties" then .value |= map_values(outline)
        elif .key == "items" or .key == "additionalProperties" then .value |= outline
        elif .key == "enum" then .value -= [null]
        else empty end);
    map({(.spec.names.kind): (.spec.versions[0].schema.openAPIV3Schema.properties.spec | outline)}) | add'
)
{
  echo "# The fields and the allowed values of each spec in the previous release. Written by scripts/record-schemas.sh."
  echo "$schemas"
} >crds/src/previous_release.yaml
