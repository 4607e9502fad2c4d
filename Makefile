CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pacer

# The linter is built outside the module, so that its dependencies stay out of go.mod.
LINTER_VERSION := v2.15.0
LINTER := $(CACHE)/golangci-lint-$(LINTER_VERSION)/golangci-lint

.PHONY: build test lint vet

build:
	CGO_ENABLED=0 go build -trimpath -o bin/pacer ./cmd/pacer

test:
	e2e/setup.sh
	go test -race -timeout 20m ./...

lint: $(LINTER)
	$(LINTER) run

vet:
	go vet ./...

$(LINTER):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)

# As in: make bench BENCH_FLAGS='-only change -sizes 10000'
.PHONY: bench
bench: build
	e2e/setup.sh
	go run ./e2e/bench $(BENCH_FLAGS)

# KEEP=1 leaves the demo running until Ctrl-C.
.PHONY: demo
demo: build
	@e2e/setup.sh haproxy zookeeper
	@CGO_ENABLED=0 go build -trimpath -o bin/demo ./e2e/demo
	@bin/demo $(if $(filter-out 0,$(KEEP)),-keep)
