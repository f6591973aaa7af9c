# The tests spend most of their time waiting, so more of them than cores can run at once.
TEST_THREADS ?= 4

DEBUG := $(or $(CARGO_TARGET_DIR),target)/debug
SCRIPTS := .ci/run $(wildcard scripts/*.sh)

.PHONY: build demo receivers hub test lint

# Every target builds the whole workspace: features then match, and no dependency is compiled twice.
build:
	cargo build --workspace --locked

# One message delivered, one that outlasts an outage, and one that becomes a dead letter.
demo: build
	scripts/tools.sh nats-server
	$(DEBUG)/demo

# A hub on the manifests in examples/, until Ctrl-C.
hub: build
	scripts/tools.sh nats-server
	$(DEBUG)/waystation run -f examples --nats-server .tools/bin/nats-server

# The receivers that examples/ points at, until Ctrl-C.
receivers: build
	$(DEBUG)/demo receivers

test:
	scripts/tools.sh
	cargo test --workspace --locked --no-fail-fast -- --test-threads=$(TEST_THREADS)

lint:
	scripts/tools.sh shellcheck
	cargo fmt --all --check
	cargo check --workspace --locked
	cargo clippy --workspace --locked --all-targets -- -D warnings
	.tools/bin/shellcheck $(SCRIPTS)
