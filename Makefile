CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pacer

# The linter is built outside the module, so that its dependencies stay out of go.mod.
LINTER_VERSION := v2.15.0
LINTER := $(CACHE)/golangci-lint-$(LINTER_VERSION)/golangci-lint

PREFIX ?= /usr/local
VERSION := $(shell git describe --tags --match 'v[0-9]*' --always --dirty 2>/dev/null || echo unknown)
BUILD = CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags '-s -w -X main.version=$(VERSION)'

.PHONY: build install check test lint vet

build:
	$(BUILD) -o bin/pacer ./cmd/pacer

# Not every shell expands the tilde of PREFIX=~/.local.
install: BINDIR = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))/bin
install: build
	mkdir -p "$(BINDIR)"
	install -m 755 bin/pacer "$(BINDIR)/pacer"

# The quick tests, which need only Go.
check:
	go test -short ./cmd/... ./marathon/... ./reconcile/... ./zkhealth/...

# The end-to-end tests wait much of the time, so even a machine with two cores can run four at once.
PARALLEL := $(shell cores=$$(getconf _NPROCESSORS_ONLN); echo $$((cores > 4 ? cores : 4)))

# Go's cache of results would miss a change of pacer in the tests that build it as a program.
test:
	e2e/setup.sh
	go test -race -count 1 -vet=off -timeout 45m -p $$(($(PARALLEL) - 1)) -parallel $(PARALLEL) ./...

# These compile with -race as the tests do, so that a new machine compiles each package once.
lint: $(LINTER)
	GOFLAGS='$(GOFLAGS) -race' $(LINTER) run

vet:
	go vet -race ./...

# This compiles as a release does, so that a new machine compiles the standard library once for both.
$(LINTER):
	GOBIN=$(@D) CGO_ENABLED=0 go install -trimpath github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)

# As in: make bench BENCH_FLAGS='-only change -sizes 10000'
.PHONY: bench
bench: build
	e2e/setup.sh
	go run ./e2e/bench $(BENCH_FLAGS)

# KEEP=1 leaves the demo running until Ctrl-C.
.PHONY: demo
demo: build
	@e2e/setup.sh demo
	@CGO_ENABLED=0 go build -trimpath -o bin/demo ./e2e/demo
	@bin/demo $(if $(filter-out 0,$(KEEP)),-keep)

ARCHES := amd64 arm64
# Debian's order must be git's: 0~TIME.HASH before any tag, then 1.2.0~rc1, 1.2.0 and 1.2.0+3.gHASH.
DEB_VERSION = $(shell echo '$(VERSION)' | sed -E "s/^v([0-9])/\1/; t tagged; /^[0-9]+\./b tagged; \
	s/^/0~$$(git log -1 --format=%ct 2>/dev/null)./; :tagged; s/-([0-9]+)-g/+\1.g/; s/-dirty/+dirty/; s/-/~/g")

.PHONY: dist dist-clean image-files

dist: $(ARCHES:%=dist-%)
	cd dist && sha256sum *.tar.gz *.deb >SHA256SUMS

dist-clean:
	rm -rf dist

dist-%: NAME = pacer_$(VERSION:v%=%)_linux_$*
dist-%: TREE = dist/$*/$(NAME)
dist-%: DEB = dist/$*/deb
dist-%: dist-clean
	GOOS=linux GOARCH=$* $(BUILD) -o $(TREE)/pacer ./cmd/pacer
	cp -R LICENSE $(wildcard *.md) docs $(TREE)
	chmod -R u=rwX,go=rX $(TREE)
	tar -C dist/$* --sort=name --owner=0 --group=0 --numeric-owner -czf dist/$(NAME).tar.gz $(NAME)
	mkdir -p $(DEB)/usr/share/doc $(DEB)/usr/bin
	mv $(TREE)/pacer $(DEB)/usr/bin
	mv $(TREE)/LICENSE $(TREE)/copyright
	mv $(TREE) $(DEB)/usr/share/doc/pacer
	install -D -m 644 docs/examples/systemd/pacer.service $(DEB)/usr/lib/systemd/system/pacer.service
	install -D -m 644 docs/examples/systemd/sysusers.conf $(DEB)/usr/lib/sysusers.d/pacer.conf
	cp -R .ci/debian $(DEB)/DEBIAN
	printf 'Version: %s\nArchitecture: $*\nInstalled-Size: %s\n' '$(DEB_VERSION)' $$(du -sk $(DEB) | cut -f1) >>$(DEB)/DEBIAN/control
	chmod -R u=rwX,go=rX,a-s $(DEB)
	install -D -m 600 docs/examples/systemd/pacer.env $(DEB)/etc/default/pacer
	dpkg-deb --root-owner-group -Zgzip --build $(DEB) dist/$(NAME).deb
	rm -rf dist/$*

# What the Dockerfile puts into the image.
CA_ROOTS := $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem))
image-files:
	GOOS=linux $(BUILD) -o bin/image/usr/bin/pacer ./cmd/pacer
	mkdir -p bin/image/etc/ssl/certs
	install -m 644 $(CA_ROOTS) bin/image/etc/ssl/certs/ca-certificates.crt
	chmod -R u=rwX,go=rX bin/image

# As in: make soak SEED=42 STEPS=5000000 DEPLOYMENTS=5000 RELOADS=500 DURATION=1h. Without a seed each run picks one, and prints it.
.PHONY: soak
soak:
	e2e/setup.sh haproxy zookeeper
	go test -count 1 -timeout 0 -v -run 'Simulation' ./reconcile -simulation.first $(or $(SEED),0) -simulation.steps $(or $(STEPS),1000000) -simulation.mutants
	go test -count 1 -timeout 0 -v -run '^TestRollouts$$' ./e2e -rollout.seed $(or $(SEED),0) -rollout.deployments $(or $(DEPLOYMENTS),1000)
	go test -count 1 -timeout 0 -v -run '^TestReloadsLoseNothing$$' ./e2e -reloads $(or $(RELOADS),100)
	go test -race -count 1 -timeout 0 -v -run '^TestChaos$$' ./e2e -chaos.seed $(or $(SEED),0) -chaos.duration $(or $(DURATION),10m)
