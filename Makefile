CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
RABBITMQ_VERSION := 4.2.5
export WEIR_TEST_RABBITMQ ?= $(CACHE)/rabbitmq-$(RABBITMQ_VERSION)
RABBITMQ_3_VERSION := 3.13.7
export WEIR_TEST_RABBITMQ_3 ?= $(CACHE)/rabbitmq-$(RABBITMQ_3_VERSION)
POSTGRES_VERSION := 17
export WEIR_TEST_POSTGRES ?= $(CACHE)/postgresql-$(POSTGRES_VERSION)
export WEIR_TEST_MINIO ?= $(CACHE)/minio
OPENSEARCH_VERSION := 3.5.0
export WEIR_TEST_OPENSEARCH ?= $(CACHE)/opensearch-$(OPENSEARCH_VERSION)
TRINO_VERSION := 434
export WEIR_TEST_TRINO ?= $(CACHE)/trino-$(TRINO_VERSION)
# The versions of these are in tests/servers.
export WEIR_TEST_KAFKA ?= $(CACHE)/kafka
export WEIR_TEST_ROCKETMQ ?= $(CACHE)/rocketmq
export WEIR_TEST_ARTEMIS ?= $(CACHE)/artemis
export WEIR_TEST_FORMATS ?= $(CACHE)/python-formats
export WEIR_BENCH_PEERS ?= $(CACHE)/peers
NODE := $(CACHE)/node
export PATH := $(NODE)/bin:$(PATH)

SYSTEM := tests/setup/system.sh
CONDA := tests/setup/conda.sh
MAVEN := tests/setup/maven.sh
WASM := wasm32-wasip2
GUESTS := --manifest-path guests/Cargo.toml
GUEST_TARGET := $(or $(CARGO_TARGET_DIR),guests/target)
CHILDREN := $(patsubst %/Cargo.toml,%,$(wildcard guests/examples/*/Cargo.toml tests/children/*/Cargo.toml))
# Each component goes beside its source, where its manifests look for it.
define BUILD_CHILDREN
cargo build --locked $(GUESTS) --config guests/rust/flags.toml --release --target $(WASM) \
	$(addprefix -p ,$(notdir $(1)))
@for child in $(1); do \
	cp "$(GUEST_TARGET)/$(WASM)/release/$${child##*/}.wasm" "$$child/" || exit; \
done
endef

PYTHON_TOOLS := $(CACHE)/python-lint
PYTHON_SOURCES := guests/templates/python guests/templates/window/python guests/examples/lookup \
	tests/sdks/python/keyed $(wildcard tests/bench/children/python-*)
JS_CHECKS := npm --silent --prefix tests/sdks/js
# The instrumentation by which libFuzzer sees what an input reaches.
COVERAGE := -Cpasses=sancov-module -Cdebug-assertions $(addprefix -Cllvm-args=-sanitizer-coverage-, \
	level=4 inline-8bit-counters pc-table trace-compares)
HOST = $(shell rustc --print host-tuple)

.PHONY: demo install test test-only test-full bench chaos fuzz lint lint-rust lint-python lint-js reference dist children \
	demo-tools build-tools test-tools lint-tools js-tools peers debezium \
	rabbitmq rabbitmq-3 kafka rocketmq artemis postgres minio opensearch trino formats
.NOTPARALLEL:

demo: demo-tools
	$(call BUILD_CHILDREN,guests/examples/alerts guests/examples/totals)
	cargo run --locked --profile demo --package weir --no-default-features --features file -- \
		run guests/examples/alerts/alerts.toml

install: build-tools
	cargo install --locked --path host/cli

test: test-tools children js-tools rabbitmq kafka postgres minio formats
	PYTHONPATH=guests/python python3 -B -m unittest discover --start-directory tests/sdks/python/unit
	$(JS_CHECKS) test
	cargo test --locked $(GUESTS) --workspace
	cargo test --locked --workspace
	npm --silent --prefix tests/page ci --ignore-scripts --no-audit --no-fund
	WEIR="$(or $(CARGO_TARGET_DIR),target)/debug/weir" npm --silent --prefix tests/page test

test-only: test-tools children rabbitmq kafka postgres minio formats
	cargo test --locked --workspace --test end-to-end -- $(ONLY)

test-full: test opensearch trino rocketmq artemis rabbitmq-3 debezium
	cargo test --locked --workspace --test end-to-end -- --ignored ::full_

bench: test-tools children rabbitmq kafka postgres peers debezium
	cargo build --locked $(GUESTS) --release -p native
	WEIR_BENCH_NATIVE="$(abspath $(GUEST_TARGET))/release/native" \
		cargo bench --locked --bench side-by-side -- $(ONLY)

chaos: test-tools children rabbitmq kafka postgres peers
	cargo bench --locked --bench chaos -- $(ONLY)

fuzz: build-tools
	mkdir -p "$(CACHE)/corpus"
	RUSTFLAGS="$(COVERAGE)" cargo run --locked --release --target $(HOST) -p weir-fuzz --features libfuzzer -- \
		-dict=tests/fuzz/json.dict -max_total_time=$(or $(SECONDS),300) "$(CACHE)/corpus"

lint: lint-python lint-js lint-rust

lint-rust: lint-tools
	cargo fmt --all --check
	cargo fmt $(GUESTS) --all --check
	cargo clippy --locked --workspace --all-targets --features weir-fuzz/libfuzzer -- -D warnings
	cargo clippy --locked $(GUESTS) --workspace --all-targets -- -D warnings
	cargo clippy --locked $(GUESTS) --workspace --exclude weir-macros --target $(WASM) -- -D warnings

lint-python: lint-tools
	@test -x "$(PYTHON_TOOLS)/bin/pip" || python3 -m venv "$(PYTHON_TOOLS)"
	"$(PYTHON_TOOLS)/bin/pip" install --quiet --disable-pip-version-check -r guests/python/lint-requirements.txt
	"$(PYTHON_TOOLS)/bin/ruff" check --no-cache --config guests/python/ruff.toml guests tests
	"$(PYTHON_TOOLS)/bin/ruff" format --check --no-cache --config guests/python/ruff.toml guests tests
	@# Every child is a module called `child`, so they take turns.
	for folder in guests/python $(PYTHON_SOURCES); do \
		MYPYPATH=guests/python "$(PYTHON_TOOLS)/bin/mypy" --cache-dir "$(PYTHON_TOOLS)/cache" \
			--config-file guests/python/mypy.ini $$folder || exit; \
	done

lint-js: lint-tools js-tools
	$(JS_CHECKS) run lint

reference: test-tools children
	WEIR_WRITE_REFERENCE=1 cargo test --locked --workspace --test end-to-end docs::the_reference

dist: build-tools
	cargo build --locked --release --bin weir
	@weir="$(or $(CARGO_TARGET_DIR),target)/release/weir" && \
		name="weir-$$("$$weir" --version | cut -d ' ' -f 2)-$(HOST)" && \
		rm -rf "dist/$$name" && mkdir -p "dist/$$name" && \
		cp -r "$$weir" LICENSE README.md CHANGELOG.md docs "dist/$$name" && \
		tar -C dist -czf "dist/$$name.tar.gz" "$$name" && rm -r "dist/$$name" && \
		echo "wrote dist/$$name.tar.gz"

children: demo-tools
	$(call BUILD_CHILDREN,$(CHILDREN))

demo-tools build-tools test-tools lint-tools:
	@$(SYSTEM) $(@:-tools=)

# Debian's own Node is too old for the JavaScript SDK.
js-tools:
	@node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null || $(CONDA) "$(NODE)" nodejs=20
	$(JS_CHECKS) ci --ignore-scripts --no-audit --no-fund

rabbitmq:
	@$(CONDA) "$(WEIR_TEST_RABBITMQ)" rabbitmq-server=$(RABBITMQ_VERSION)

rabbitmq-3:
	@$(CONDA) "$(WEIR_TEST_RABBITMQ_3)" rabbitmq-server=$(RABBITMQ_3_VERSION)

postgres:
	@$(CONDA) "$(WEIR_TEST_POSTGRES)" postgresql=$(POSTGRES_VERSION)

minio:
	@$(CONDA) "$(WEIR_TEST_MINIO)" minio-server

opensearch:
	@$(CONDA) "$(WEIR_TEST_OPENSEARCH)" opensearch=$(OPENSEARCH_VERSION)

trino:
	@$(CONDA) "$(WEIR_TEST_TRINO)" trino-server=$(TRINO_VERSION)

kafka:
	@$(MAVEN) "$(WEIR_TEST_KAFKA)" tests/servers/kafka/pom.xml

rocketmq:
	@$(MAVEN) "$(WEIR_TEST_ROCKETMQ)" tests/servers/rocketmq/pom.xml

artemis:
	@$(MAVEN) "$(WEIR_TEST_ARTEMIS)" tests/servers/artemis/pom.xml

formats:
	@tests/setup/python.sh "$(WEIR_TEST_FORMATS)" tests/formats/requirements.txt

peers:
	@test -x "$(WEIR_BENCH_PEERS)/bin/pip" || python3 -m venv "$(WEIR_BENCH_PEERS)"
	"$(WEIR_BENCH_PEERS)/bin/pip" install --quiet --disable-pip-version-check -r tests/bench/peers/requirements.txt
	@$(MAVEN) "$(WEIR_BENCH_PEERS)/streams" tests/bench/peers/streams/pom.xml

debezium:
	@$(MAVEN) "$(WEIR_BENCH_PEERS)/debezium" tests/bench/peers/debezium/pom.xml
