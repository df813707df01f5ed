CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
RABBITMQ_VERSION := 4.2.5
export WEIR_TEST_RABBITMQ ?= $(CACHE)/rabbitmq-$(RABBITMQ_VERSION)

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
WASM := wasm32-wasip2
GUESTS := --manifest-path guests/Cargo.toml
GUEST_TARGET := $(or $(CARGO_TARGET_DIR),guests/target)
CHILDREN := $(wildcard guests/examples/* tests/children/*)

.PHONY: demo test bench lint children wasm-target rabbitmq
.NOTPARALLEL:

demo: children
	cargo run --locked --bin weir -- run guests/examples/alerts/alerts.toml

test: children rabbitmq
	cargo test --locked $(GUESTS) --workspace
	cargo test --locked --workspace

bench: children rabbitmq
	cargo bench --locked --bench side-by-side -- $(ONLY)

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
		test -n "$(CONDA)" || { echo "RabbitMQ comes from conda-forge: install micromamba, mamba or conda first" >&2; exit 1; }; \
		"$(CONDA)" create --yes --quiet --prefix "$(WEIR_TEST_RABBITMQ)" \
			--override-channels --channel conda-forge rabbitmq-server=$(RABBITMQ_VERSION); }
