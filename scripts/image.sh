#!/usr/bin/env bash
# Builds a container image with the first of Docker, Podman and buildah that works here. CONTAINER_ENGINE names one.
#
# Usage: image.sh NAME FOLDER    where FOLDER has the Dockerfile
set -euo pipefail

if [[ $# -ne 2 ]]; then
  echo "usage: image.sh NAME FOLDER" >&2
  exit 2
fi

find_engine() {
  local engine
  for engine in docker podman buildah; do
    # Docker's client can be installed where no daemon runs.
    if "$engine" info >/dev/null 2>&1; then
      echo "$engine"
      return
    fi
  done
  echo "image.sh: none of docker, podman and buildah works here. If one is installed, its \`info\` command says why." >&2
  return 1
}

engine=${CONTAINER_ENGINE:-$(find_engine)}
echo "image.sh: building $1 with $engine"
exec "$engine" build --tag "$1" "$2"
