# The checks that can find something new when the code has not changed.
name: Scheduled

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/tools.sh cargo-deny
      - run: .tools/bin/cargo-deny --workspace --locked check advisories

  simulations:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      SEEDS_PER_RUN: "500"
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - name: Run seeds that no earlier run has had
        run: |
          first=$((GITHUB_RUN_NUMBER * SEEDS_PER_RUN))
          export WAYSTATION_SIMULATIONS=$first..$((first + SEEDS_PER_RUN))
          echo "WAYSTATION_SIMULATIONS=$WAYSTATION_SIMULATIONS" | tee -a "$GITHUB_STEP_SUMMARY"
          cargo test --workspace --locked --no-fail-fast --lib simulation

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      SECONDS_PER_TARGET: "300"
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
        with: {workspaces: fuzz}
      # A cache entry cannot be changed, so each run saves its own, and starts from the newest.
      - uses: actions/cache@v4
        with:
          path: fuzz/corpus
          key: fuzz-corpus-${{ github.run_id }}
          restore-keys: fuzz-corpus-
      - run: cargo install --locked cargo-fuzz@0.13.2
      # Sanitizers need a nightly compiler, and the workspace has no unsafe code for them to check.
      - run: cargo fuzz build --sanitizer none
      - name: Run every target, even after one has failed
        run: |
          targets=$(cargo fuzz list)
          status=0
          for target in $targets; do
            if ! cargo fuzz run --sanitizer none "$target" -- -max_total_time="$SECONDS_PER_TARGET" -timeout=30; then
              echo "::error::The fuzz target $target failed. Its input is in the artifact fuzz-failures"
              status=1
            fi
          done
          exit "$status"
      - if: failure()
        uses: actions/upload-artifact@v4
        with: {name: fuzz-failures, path: fuzz/artifacts}
