#!/usr/bin/env bash
# Puts the programs and the library that the demo and the tests need in .tools/bin, and the Python packages in
# .tools/python.
#
#   scripts/tools.sh              all that `make test` needs
#   scripts/tools.sh NAME...      only these: any of the above, or shellcheck, biome, tsc, cargo-deny, wrk
#
# Each comes from the first source that has it recent enough: PATH, Debian's packages, conda-forge (if micromamba is
# installed), npm, or its makers' releases. Nothing outside .tools changes, except that wrk, Chromium and
# ClickHouse's libraries are installed with apt-get.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/.tools
bin=$tools/bin
os=$(uname -s | tr '[:upper:]' '[:lower:]')
case $(uname -m) in
  arm64 | aarch64) arch=arm64 cpu=aarch64 ;;
  *) arch=amd64 cpu=x86_64 ;;
esac

# Sets what is known of a tool. `minimums` has the version to look for, then one to settle for. `suites` are the Debian
# suites to unpack it from, where `own` is this machine's.
describe() {
  local github=https://github.com
  version_args=(--version) suites=own debian='' libraries='' conda='' release='' npm=''
  case $1 in
    nats-server)
      minimums='2.15' debian=nats-server suites='forky trixie'
      release=$github/nats-io/nats-server/releases/download/v2.15.1/nats-server-v2.15.1-$os-$arch.tar.gz
      ;;
    etcd)
      minimums='3.5 3.4' debian=etcd-server suites='forky own' conda=etcd
      release=$github/etcd-io/etcd/releases/download/v3.5.21/etcd-v3.5.21-$os-$arch.tar.gz
      ;;
    kube-apiserver)
      minimums=1.32 conda=kubernetes-server release=https://dl.k8s.io/release/v1.34.1/bin/$os/$arch/kube-apiserver
      ;;
    kubectl)
      minimums=1.32 conda=kubernetes-client release=https://dl.k8s.io/release/v1.34.1/bin/$os/$arch/kubectl
      version_args=(version --client)
      ;;
    helm)
      minimums='4.0 3.14' conda=kubernetes-helm release=https://get.helm.sh/helm-v4.0.0-$os-$arch.tar.gz
      version_args=(version --short)
      ;;
    prometheus | promtool)
      minimums=2.34 debian='promtool prometheus' conda=prometheus
      release=$github/prometheus/prometheus/releases/download/v3.5.0/prometheus-3.5.0.$os-$arch.tar.gz
      ;;
    alertmanager)
      minimums=0.25 debian=prometheus-alertmanager
      release=$github/prometheus/alertmanager/releases/download/v0.28.1/alertmanager-0.28.1.$os-$arch.tar.gz
      ;;
    python | opensearch) ;;
    # Installing the server's own package would start it, so only its libraries are installed.
    clickhouse-server) minimums=18.16 debian=clickhouse-server libraries=clickhouse-common ;;
    actionlint)
      minimums=1.7 conda=actionlint
      release=$github/rhysd/actionlint/releases/download/v1.7.7/actionlint_1.7.7_${os}_$arch.tar.gz
      ;;
    shellcheck)
      minimums=0.9 debian=shellcheck conda=shellcheck
      release=$github/koalaman/shellcheck/releases/download/v0.10.0/shellcheck-v0.10.0.$os.$cpu.tar.xz
      ;;
    cargo-deny)
      minimums=0.19 conda=cargo-deny
      release=$github/EmbarkStudios/cargo-deny/releases/download/0.19.0/cargo-deny-0.19.0-$cpu-unknown-linux-musl.tar.gz
      ;;
    libfaketime.so.1) minimums=0.9 debian=libfaketime ;;
    chromium) minimums=120.0 debian=chromium suites='' ;;
    chromedriver) minimums=120.0 debian=chromium-driver suites='' ;;
    biome) minimums=2.6.9 npm=@biomejs/biome@2.6.9 ;;
    tsc) minimums=7.0 npm=typescript@7.0.2 ;;
    wrk) minimums=4.0 debian=wrk suites='' ;;
    nginx) minimums=1.18 debian='nginx-light nginx' conda=nginx version_args=(-v) ;;
    tinyproxy) minimums=1.11 debian=tinyproxy-bin version_args=(-v) ;;
    # Argo CD runs health checks in Lua 5.1.
    lua5.1) minimums=5.1 debian=lua5.1 version_args=(-v) ;;
    openssl) minimums=3.0 debian=openssl conda=openssl version_args=(version) ;;
    *)
      echo "tools.sh: no such tool: $1" >&2
      exit 2
      ;;
  esac
}

# A library and Debian's ClickHouse cannot be asked for their versions, and any version of those will do.
has_no_version() {
  [[ $tool == *.so.* || $tool == clickhouse-server ]]
}

version_of() {
  if has_no_version; then echo "$minimum or later" && return; fi
  { "$1" "${version_args[@]}" 2>&1 || true; } | grep -oE '[0-9]+\.[0-9]+(\.[0-9]+)?' | sed -n 1p
}

# Whether this file runs here and is at least $minimum.
suits() {
  [[ -f $1 ]] || return 1
  # A program built for a newer system names the libraries it lacks, with their versions.
  if command -v ldd >/dev/null && [[ $(ldd "$1" 2>&1) == *'not found'* ]]; then return 1; fi
  if has_no_version; then return; fi
  [[ -x $1 ]] || return 1
  local version
  version=$(version_of "$1") || return 1
  [[ $(printf '%s\n' "$minimum" "$version" | sort -V | sed -n 1p) == "$minimum" ]]
}

# Copies the tool out of a folder of unpacked files. Debian's Alertmanager has a longer name, and needs its templates.
take_from() {
  local file
  while IFS= read -r file; do
    if suits "$file"; then
      rm -f "$bin/$tool" && cp "$file" "$bin/$tool" || return 1
      if [[ $file == */prometheus-alertmanager ]]; then
        mkdir -p "$tools/share/$tool" && cp -R "$1/root/usr/share/prometheus" "$tools/share/$tool"
      fi
      return
    fi
  done < <(find "$1" -type f -not -path '*/init.d/*' \( -name "$tool" -o -name "prometheus-$tool" \))
  return 1
}

from_path() {
  local file
  while IFS= read -r file; do
    if suits "$file"; then
      ln -sf "$file" "$bin/$tool"
      return
    fi
  done < <(PATH=$PATH:/usr/sbin type -aP "$tool")
  return 1
}

# apt-get with package lists of its own for a suite, so it needs no root and leaves the system's lists alone.
suite_apt() {
  local state=$scratch/apt-$1
  local options=(-qq -o "Dir::State::lists=$state/lists" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)")
  [[ $1 == own ]] || options+=(-o "Dir::Etc::sourcelist=$state/sources.list" -o Dir::Etc::sourceparts=-)
  apt-get "${options[@]}" "${@:2}"
}

load_suite() {
  local state=$scratch/apt-$1 mirror
  [[ ! -d $state ]] || return 0
  mkdir -p "$state/lists/partial"
  if [[ $1 != own ]]; then
    load_suite own
    mirror=$(suite_apt own indextargets --format "\$(REPO_URI)" 'Label: Debian' | sed -n 1p)
    [[ -n $mirror ]] || return 1
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >"$state/sources.list"
  fi
  suite_apt "$1" update
}

install_package() {
  local install=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends)
  [[ $EUID == 0 ]] || install=(sudo -n "${install[@]}")
  "${install[@]}" update && "${install[@]}" install "$1"
}

from_debian() {
  [[ -n $debian ]] && command -v apt-get >/dev/null || return 1
  local suite package folder
  if [[ -z $suites ]]; then
    install_package "$debian" && from_path
    return
  fi
  [[ -z $libraries ]] || install_package "$libraries" || return 1
  for suite in $suites; do
    load_suite "$suite" || continue
    for package in $debian; do
      folder=$scratch/deb-$suite-$package
      if mkdir "$folder" 2>/dev/null; then
        (cd "$folder" && suite_apt "$suite" download "$package" && dpkg-deb -x ./*.deb root) || continue
      fi
      take_from "$folder" && return
    done
  done
  return 1
}

from_conda() {
  [[ -n $conda ]] && command -v micromamba >/dev/null || return 1
  local prefix=$tools/conda/$conda
  if ! suits "$prefix/bin/$tool"; then
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$conda>=$minimum" || return 1
  fi
  suits "$prefix/bin/$tool" && ln -sf "$prefix/bin/$tool" "$bin/$tool"
}

from_npm() {
  [[ -n $npm ]] && command -v npm >/dev/null || return 1
  local prefix=$tools/npm/$tool
  mkdir -p "$prefix"
  npm install --no-audit --no-fund --ignore-scripts --prefix "$prefix" "$npm" || return 1
  suits "$prefix/node_modules/.bin/$tool" && ln -sf "$prefix/node_modules/.bin/$tool" "$bin/$tool"
}

from_release() {
  [[ -n $release ]] || return 1
  local folder=$scratch/release-${release##*/}
  local file=$folder/${release##*/}
  if mkdir "$folder" 2>/dev/null; then
    curl -fsSL --connect-timeout 20 --retry 2 -o "$file" "$release" || return 1
    if [[ $file == *.tar.* ]]; then tar -xf "$file" -C "$folder"; else chmod +x "$file"; fi
  fi
  take_from "$folder"
}

from_any_source() {
  source=PATH && from_path && return
  source=Debian && from_debian && return
  source='conda-forge' && from_conda && return
  source=npm && from_npm && return
  source="its makers" && from_release
}

# A virtual environment in .tools/python, with the SDKs that the tests send with, and the linters for their script.
provide_python() {
  local requirements=$root/e2e/clients/requirements.txt environment=$tools/python
  if cmp -s "$requirements" "$environment/requirements.txt"; then return; fi
  if python3 -m venv --clear "$environment" &&
    "$environment/bin/python" -m pip install -q --disable-pip-version-check --no-compile -r "$requirements"; then
    cp "$requirements" "$environment/requirements.txt"
    echo "tools.sh: the Python packages, from PyPI"
  else
    echo "tools.sh: could not install $requirements. It needs Python 3.10 or later, with venv." >&2
    return 1
  fi
}

# OpenSearch is a folder with a Java of its own, so .tools/bin gets a script that starts it.
provide_opensearch() {
  local version=2.19.1 folder=$tools/opensearch home java
  if [[ -x $bin/opensearch ]]; then return; fi
  rm -rf "$folder"
  if command -v micromamba >/dev/null &&
    micromamba create -y -q -p "$folder" --override-channels -c conda-forge "opensearch=$version" openjdk=21 >/dev/null; then
    home=$folder/libexec/opensearch java=$folder/lib/jvm
  else
    local release=https://artifacts.opensearch.org/releases/core/opensearch/$version/opensearch-min-$version-$os-${arch/amd/x}.tar.gz
    home=$folder java=$folder/jdk
    mkdir -p "$folder"
    if ! curl -fsSL --connect-timeout 20 --retry 2 "$release" | tar -xz --strip-components=1 -C "$folder"; then
      echo "tools.sh: could not get OpenSearch, from conda-forge with micromamba or from $release" >&2
      return 1
    fi
  fi
  mkdir -p "$home/plugins"
  printf '#!/bin/sh\nOPENSEARCH_JAVA_HOME=%q exec %q "$@"\n' "$java" "$home/bin/opensearch" >"$bin/opensearch"
  chmod +x "$bin/opensearch"
  echo "tools.sh: opensearch $version"
}

provide() {
  case $tool in
    python) provide_python; return ;;
    opensearch) provide_opensearch; return ;;
  esac
  # Settling for the older version once is enough: no later run searches again.
  minimum=${minimums##* }
  if suits "$bin/$tool"; then return; fi
  for minimum in $minimums; do
    if from_any_source >>"$scratch/$tool.log" 2>&1 </dev/null; then
      echo "tools.sh: $tool $(version_of "$bin/$tool"), from $source"
      return
    fi
  done
  {
    sed 's/^/  | /' "$scratch/$tool.log" | tail -n 15
    echo "tools.sh: could not get $tool. Put version ${minimums%% *} or later on PATH, or in $bin. It is in:"
    [[ -z $release ]] || echo "  $release"
    [[ -z $debian ]] || echo "  the Debian package ${debian##* }"
    [[ -z $conda ]] || echo "  the conda-forge package $conda"
    [[ -z $npm ]] || echo "  the npm package $npm, which needs Node.js"
  } >&2
  return 1
}

[[ $# -gt 0 ]] || set -- nats-server etcd kube-apiserver kubectl helm prometheus promtool actionlint libfaketime.so.1 \
  nginx tinyproxy openssl lua5.1 alertmanager python chromium chromedriver clickhouse-server opensearch
for tool in "$@"; do describe "$tool"; done

mkdir -p "$bin"
scratch=$(mktemp -d "$tools/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
status=0
for tool in "$@"; do
  describe "$tool"
  provide || status=1
done
exit "$status"
