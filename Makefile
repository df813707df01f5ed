CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
RABBITMQ_VERSION := 4.2.5
export WEIR_TEST_RABBITMQ ?= $(CACHE)/rabbitmq-$(RABBITMQ_VERSION)
NOIDA_VERSION := 0.2.3
export WEIR_TEST_NOIDA ?= $(CACHE)/noida-db-$(NOIDA_VERSION)

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
CREATE = test -n "$(CONDA)" || { echo "test servers come from conda-forge: install micromamba, mamba or conda first" >&2; exit 1; }; \
	"$(CONDA)" create --yes --quiet --override-channels --channel conda-forge --prefix
WASM := wasm32-wasip2
GUESTS := --manifest-path guests/Cargo.toml
GUEST_TARGET := $(or $(CARGO_TARGET_DIR),guests/target)
CHILDREN := $(wildcard guests/examples/* tests/children/*)

.PHONY: demo test bench chaos lint children wasm-target rabbitmq kafka
.NOTPARALLEL:

demo: children
	cargo run --locked --bin weir -- run guests/examples/alerts/alerts.toml

test: children rabbitmq kafka
	cargo test --locked $(GUESTS) --workspace
	cargo test --locked --workspace

bench: children rabbitmq
	cargo bench --locked --bench side-by-side -- $(ONLY)

chaos: children rabbitmq kafka
	cargo bench --locked --bench chaos -- $(ONLY)

lint: wasm-target
	cargo fmt --all --check
	cargo fmt $(GUESTS) --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked $(GUESTS) --workspace --all-targets -- -D warnings
	cargo clippy --locked $(GUESTS) --workspace --exclude weir-macros --target $(WASM) -- -D warnings

# Each component goes beside its source, where its manifests look for it.
children: wasm-target
	cargo build --locked $(GUESTS) --release --target $(WASM) $(addprefix -p ,$(notdir $(CHILDREN)))
	@for child in $(CHILDREN); do \
		cp "$(GUEST_TARGET)/$(WASM)/release/$${child##*/}.wasm" "$$child/" || exit; \
	done

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || rustup target add $(WASM)

rabbitmq:
	@test -e "$(WEIR_TEST_RABBITMQ)/bin/rabbitmq-server" || { \
		$(CREATE) "$(WEIR_TEST_RABBITMQ)" rabbitmq-server=$(RABBITMQ_VERSION); }

# No current Apache Kafka is packaged. This speaks its protocol.
kafka:
	@test -e "$(WEIR_TEST_NOIDA)/bin/noida-db" || { \
		$(CREATE) "$(WEIR_TEST_NOIDA)" python=3.12 pip && \
		"$(WEIR_TEST_NOIDA)/bin/python" -m pip install --quiet noida-db==$(NOIDA_VERSION); }
