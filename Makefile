# scripts/setup installs what each target needs: system packages by apt, and the rest into .cache/bin.
export PATH := $(CURDIR)/.cache/bin:$(PATH)
SHELL := bash
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:

# The guest agent is part of every template's key, so the same source must give the same bytes.
BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false
# The server links libvpx, and takes nothing else from C.
TAGS := vpx,netgo,osusergo
PYTHON := .cache/python/bin
TERMINAL := web/ui/static/built/xterm.js
# Each VM test keeps a core busy.
VM_TEST := go test -vet=off -tags vm,$(TAGS) -count 1 -p 1 -parallel $(shell nproc)
RESULTS_ONLY = | grep -av --line-buffered '^=== '; exit $${PIPESTATUS[0]}
END_TO_END = $(VM_TEST) -timeout 70m -v $(1) ./test/e2e $(RESULTS_ONLY)
WIDE = $(call END_TO_END,-skip '^Test(Core|Slow)')
FLEET = go test -vet=off -tags vm,full,$(TAGS) -count 1 -timeout 60m -v ./test/fleet $(RESULTS_ONLY)
# The compressors would take much of the race detector's time, so it does not watch inside them.
RACE := -race -gcflags=github.com/klauspost/compress/...=-race=false
# With the same tags as the server, it needs none of its packages compiled again.
PREPARE := go run -tags $(TAGS) ./test/prepare
FUZZ_TIME ?= 30s
export RAPID_SEED ?= 1
# The checkers' caches outlast a clone, and are for one path alone. The linter's holds absolute paths: shared with a
# clone that has gone, it reports the lines that nolint excuses.
CHECKED := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/carrel-test/checked/$(firstword $(shell pwd -P | cksum))
export GOLANGCI_LINT_CACHE := $(CHECKED)/go

.PHONY: run build app typescript docs dist deb image test test-wide test-fleet test-wide-and-fleet test-slow
.PHONY: test-longest test-full check lint unit soak fuzz bench test-programs wide-parts wide-checks fleet-parts clean

run:
	@scripts/setup run
	@scripts/compile .cache/bin/prebuild -tags $(TAGS) -buildvcs=false ./scripts/prebuild
	@# The image builds while the server compiles.
	@prebuild & image=$$!; $(MAKE) -s build; built=$$?; wait $$image && exit $$built
	@exec bin/carrel serve --open desktop

build:
	@scripts/setup build
	@$(MAKE) -s $(TERMINAL)
	CGO_ENABLED=0 scripts/compile bin/carrel-guest -trimpath -buildvcs=false -ldflags='-s -w -buildid=' ./cmd/carrel-guest
	scripts/compile bin/carrel -tags $(TAGS) -buildvcs=false ./cmd/carrel

$(TERMINAL): web/ui/src/xterm.ts web/ui/src/stream.ts web/ui/package-lock.json
	cd web/ui && npm run --silent terminal

app:
	@scripts/setup build
	cd web/ui && npm run --silent app

typescript:
	@scripts/setup typescript
	cd sdk/typescript && npm run --silent build

docs:
	go test -tags $(TAGS) -run TestTheReferenceAgreesWithTheCode ./cmd/carrel -update

dist: build typescript
	@scripts/setup dist
	scripts/dist $(TAGS)

deb: build
	@scripts/setup dist
	scripts/dist $(TAGS) server

image: deb
	@scripts/setup image
	go run ./deploy/image $(if $(DEBIAN_MIRROR),-mirror '$(DEBIAN_MIRROR)') $(if $(IMAGES),-images '$(IMAGES)')

test: test-programs
	@# The images build while the checks run.
	@$(PREPARE) & images=$$!; $(MAKE) check; checked=$$?; wait $$images && exit $$checked
	$(VM_TEST) ./desktop/vm/qemu
	$(call END_TO_END,-run '^TestCore')

test-wide: wide-parts wide-checks
	$(PREPARE) wide
	$(WIDE)

test-fleet: fleet-parts
	$(FLEET)

# The fleet's tests spend much of their time waiting for leases, so the others run meanwhile.
test-wide-and-fleet: wide-parts fleet-parts
	($(FLEET)) & fleet=$$!; $(MAKE) wide-checks & checks=$$!; \
	$(PREPARE) wide && ($(WIDE)); failed=$$?; \
	for job in $$fleet $$checks; do wait $$job || failed=$$?; done; exit $$failed

test-slow: wide-parts
	$(PREPARE) slow
	$(call END_TO_END,-run '^TestSlow')

wide-parts: test-programs typescript
	@scripts/setup wide

wide-checks:
	@for system in darwin windows; do GOOS=$$system go vet ./cmd/carrel ./sdk/... || exit; done
	cd sdk/typescript && npm run --silent check && node --test-reporter=dot test/offline.test.js
	$(VM_TEST) ./test/parity

fleet-parts: test-programs
	@scripts/setup fleet
	$(PREPARE)

test-full: test test-wide-and-fleet test-slow test-longest

test-longest: wide-parts
	@scripts/setup full
	$(PREPARE) full
	go test -tags vm,full,$(TAGS) -count 1 -timeout 90m -v -run '^TestFull' ./test/e2e
	go test -tags vm,full,$(TAGS) -count 1 -timeout 3h -parallel $(shell nproc) -v ./test/full

check: lint unit

lint:
	@scripts/setup check
	go vet -tags vm,full,$(TAGS) ./...
	golangci-lint run
	cd web/ui && npm run --silent check
	cd test/mcp && npm run --silent check
	cd test/e2b && npm run --silent check
	$(PYTHON)/ruff check --quiet && $(PYTHON)/ruff format --quiet --diff sdk examples suites
	$(PYTHON)/mypy --strict --cache-dir '$(CHECKED)/python' sdk/python/src sdk/eval/osworld.py examples suites

unit:
	@scripts/setup check
	GORACE=atexit_sleep_ms=0 go test $(RACE) -vet=off -tags $(TAGS) ./...
	cd sdk/python && PYTHONPATH=src ../../$(PYTHON)/pytest -q -p no:cacheprovider tests/test_retries.py tests/test_history.py

soak: wide-parts fleet-parts fuzz
	$(PREPARE) slow
	CARREL_SOAK=1 $(VM_TEST) -timeout 6h -v ./test/e2e
	CARREL_SOAK=1 $(FLEET)

fuzz:
	@grep -rHoE --include='*_test.go' '^func Fuzz\w+' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZ_TIME) "$$(dirname $$file)" || exit; done

bench: build
	@scripts/setup bench
	$(BUILD) -ldflags='-s -w' -o .cache/bin/probe ./test/probe
	go run ./test/bench $(SECTIONS)

test-programs: build
	@scripts/setup test
	$(BUILD) -ldflags='-s -w' -o .cache/bin/probe ./test/probe
	go build $(RACE) -tags $(TAGS) -buildvcs=false -o .cache/bin/carrel-race ./cmd/carrel

clean:
	rm -rf bin dist .cache '$(CHECKED)' test/artifacts web/ui/node_modules web/ui/static/built sdk/typescript/{dist,node_modules,src/api.ts}
