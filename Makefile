IMAGE ?= waystation:dev
RELEASED_IMAGE ?= waystation:released

DEBUG := $(or $(CARGO_TARGET_DIR),target)/debug
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
PYTHON := .tools/python/bin/python
PYTHON_FILES := e2e/clients e2e/src/shut_down_image.py scripts/nats_power_cut.py
SCRIPTS := .ci/run $(wildcard scripts/*.sh)

.PHONY: build release chaos bench demo playground receivers hub unit test test-root lint image released-image test-cluster

# Every target builds the whole workspace: features then match, and no dependency is compiled twice.
build:
	cargo build --workspace --locked

# One message delivered, one that outlasts an outage, and one that becomes a dead letter.
demo: build
	scripts/tools.sh nats-server
	$(DEBUG)/demo

# A hub with receivers, sample traffic and a failing destination, and its console's address, until Ctrl-C.
playground: build
	scripts/tools.sh nats-server
	$(DEBUG)/demo playground

# A hub on the manifests in examples/, until Ctrl-C.
hub: build
	scripts/tools.sh nats-server
	$(DEBUG)/waystation run -f examples --nats-server .tools/bin/nats-server

# The receivers that examples/ points at, until Ctrl-C.
receivers: build
	$(DEBUG)/demo receivers

# The fast loop. It needs no tool, no root and no network.
unit:
	cargo test --workspace --locked --no-fail-fast --lib --bins --quiet

# Every test that needs no cluster. Without root it leaves out those that need it, and lists them.
test: build
	scripts/tools.sh
	scripts/released.sh
	scripts/test.sh $(ARGS)

# The tests of a power cut, and the one that calls as another user. They need root, or sudo with no password.
test-root: build
	scripts/tools.sh nats-server etcd kube-apiserver kubectl
	ROOT_TESTS=only scripts/test.sh $(ARGS)

# With Docker, Podman or buildah. CONTAINER_ENGINE chooses among them.
image:
	scripts/image.sh $(IMAGE) .

# The previous release's image, which test-cluster upgrades from.
released-image:
	scripts/released.sh --image $(RELEASED_IMAGE)

# Real pods, on the throw-away cluster in KUBECONFIG. docs/internals/testing.md says which images it needs.
test-cluster: build
	scripts/tools.sh kubectl helm chromium chromedriver
	scripts/released.sh --chart
	cargo test --workspace --locked --test cluster -- --test-threads=3

release:
	cargo build --release --locked

# The release build under faults, and beside nginx and the previous release. ARGS=--help lists the flags of each.
# The fault suite's senders, receivers and links share one thread, so they are optimised too.
chaos: release
	cargo build --workspace --locked --bin chaos --config profile.dev.package.waystation-e2e.opt-level=2
	scripts/tools.sh nats-server etcd kube-apiserver kubectl
	WAYSTATION_BIN=$(RELEASE)/waystation $(DEBUG)/chaos $(ARGS)

bench: build release
	scripts/tools.sh nats-server etcd kube-apiserver kubectl wrk nginx
	scripts/released.sh --release
	WAYSTATION_BIN=$(RELEASE)/waystation $(DEBUG)/bench $(ARGS)

lint:
	scripts/tools.sh shellcheck biome tsc python cargo-deny
	cargo fmt --all --check
	cargo check --workspace --locked
	cargo clippy --workspace --locked --all-targets --test cluster -- -D warnings
	.tools/bin/cargo-deny --workspace --locked check licenses bans sources
	.tools/bin/shellcheck $(SCRIPTS)
	cd console && ../.tools/bin/biome ci --error-on-warnings && ../.tools/bin/tsc
	$(PYTHON) -m ruff format --no-cache --check $(PYTHON_FILES)
	$(PYTHON) -m ruff check --no-cache $(PYTHON_FILES)
	$(PYTHON) -m mypy --strict --cache-dir .tools/mypy $(PYTHON_FILES)
