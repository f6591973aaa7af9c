name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        # The upgrade tests build earlier releases from the history.
        with: {persist-credentials: false, fetch-depth: 0}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
      # The full-disk tests mount a small disk in a user namespace, which Ubuntu forbids by default.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make lint
      - run: make test ROOT_TESTS=yes

  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      WAYSTATION_TEST_IMAGE: waystation:test
      WAYSTATION_TEST_RETAGGED_IMAGE: waystation:retagged
      WAYSTATION_TEST_RELEASED_IMAGE: waystation:released
    steps:
      - uses: actions/checkout@v5
        # The upgrade tests build earlier releases from the history.
        with: {persist-credentials: false, fetch-depth: 0}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - uses: helm/kind-action@v1
        with:
          version: v0.30.0
          node_image: kindest/node:v1.34.0
          cluster_name: waystation
      - run: make image IMAGE="$WAYSTATION_TEST_IMAGE"
      - run: docker tag "$WAYSTATION_TEST_IMAGE" "$WAYSTATION_TEST_RETAGGED_IMAGE"
      - run: make released-image RELEASED_IMAGE="$WAYSTATION_TEST_RELEASED_IMAGE"
      - run: >-
          kind load docker-image --name waystation
          "$WAYSTATION_TEST_IMAGE" "$WAYSTATION_TEST_RETAGGED_IMAGE" "$WAYSTATION_TEST_RELEASED_IMAGE"
      - run: KUBECONFIG="$HOME/.kube/config" make test-cluster
