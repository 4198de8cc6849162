# Each target sets up what it needs. scripts/setup says what that is, and where it goes.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
CARGO := . scripts/env.sh && cargo

.PHONY: help build install demo sandbox test test-sinks test-servers test-heavy lint sim sim-forever coverage fuzz mutants bench bench-fleet bench-micro

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 20

build: ## Build target/release/plimsoll
	@scripts/setup build
	$(CARGO) build --locked --release -p plimsoll

install: ## Install plimsoll with cargo, using the prebuilt RocksDB if there is one
	@scripts/setup build
	$(CARGO) install --locked --path bin/plimsoll

demo: ## Copy a busy throwaway server, crash, resume, and compare
	@scripts/setup server
	@$(MAKE) --no-print-directory build
	@scripts/demo/run

sandbox: ## Open a SQL prompt on a throwaway server at 127.0.0.1:3307, for the tutorial
	@scripts/setup server
	@scripts/demo/sandbox $(ARGS)

lint: ## Check format and lints
	@scripts/setup build
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	scripts/madsim clippy --locked -p plimsoll-sim -p plimsoll-sim-example -p plimsoll-cluster --all-targets -- -D warnings
	@scripts/setup console
	scripts/lint-console

test: ## Lint, then run the tests, each real-server suite on one server
	@scripts/setup servers
	@scripts/setup sinks
	@$(MAKE) --no-print-directory lint
	scripts/test

test-sinks: ## Test the Kafka, MySQL, PostgreSQL, Redis and Elasticsearch sinks, and failover, at length
	@scripts/setup sinks
	scripts/test sinks

test-servers: ## Run every real-server suite on all six servers
	@scripts/setup older
	scripts/test servers

test-heavy: ## Run the tests of memory and scale, which need 25 GB of disk
	@scripts/setup server
	@$(MAKE) --no-print-directory build
	scripts/test heavy

sim: ## Run the simulator, with ARGS="--help" for its options
	@scripts/setup build
	@scripts/madsim run --locked --quiet --profile sim -p plimsoll-sim --example simulate -- $(ARGS)

sim-forever: ## Run fresh seeds on all cores until it is stopped, and keep a tally in target/sim-tally.ron
	@$(MAKE) --no-print-directory sim ARGS="--forever target/sim-tally.ron --revision $$(git describe --always --dirty) $(ARGS)"

coverage: ## Report the lines of the binlog reader that its simulation runs, or with ARGS=engine those of the engine
	@scripts/coverage $(ARGS)

fuzz: ## Fuzz the row decoder, the JSON printer and the DDL parser, ten minutes each
	@scripts/setup build
	. scripts/env.sh && scripts/fuzz $(ARGS)

mutants: ## List the mutants of the engine, the sink planner and the assembler that no test catches
	@scripts/setup build
	scripts/mutants $(ARGS)

PEERS := benches/peers/debezium/target/peer.jar benches/peers/flink/target/peer.jar

# The runner is built apart from the product, so that its dependencies' features do not change the binary measured.
# The server's data goes under target/, since /tmp may be in memory.
bench: build $(PEERS) ## Run Plimsoll beside Debezium and Flink CDC, with ARGS="--help" for its options
	@scripts/setup sinks
	$(CARGO) build --locked --release -p plimsoll-benches --bin side-by-side
	@. scripts/env.sh && target=$$(realpath "$${CARGO_TARGET_DIR:-target}") && mkdir -p "$$target/bench" && \
		TMPDIR="$$target/bench" PLIMSOLL_MYSQLD="$$MYSQL_8" "$$target/release/side-by-side" \
		--plimsoll "$$target/release/plimsoll" $(ARGS)

$(PEERS) &: $(wildcard benches/peers/pom.xml benches/peers/*/pom.xml benches/peers/*/src/main/java/peers/*.java)
	@scripts/setup peers
	rm -rf benches/peers/*/target
	mvn --batch-mode --quiet --file benches/peers/pom.xml package

bench-fleet: build ## Measure a node with 300 jobs, with ARGS="--help" for its options
	@scripts/setup sinks
	$(CARGO) build --locked --release -p plimsoll-benches --bin fleet
	@. scripts/env.sh && target=$$(realpath "$${CARGO_TARGET_DIR:-target}") && mkdir -p "$$target/bench" && \
		TMPDIR="$$target/bench" PLIMSOLL_MYSQLD="$${MYSQL_8:-$$MARIADB}" PLIMSOLL_BINARY="$$target/release/plimsoll" \
		"$$target/release/fleet" $(ARGS)

bench-micro: ## Time the decoder, the machine and the JSON encoder with criterion
	@scripts/setup build
	$(CARGO) bench --locked -p plimsoll-benches
