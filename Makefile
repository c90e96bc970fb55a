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
WIDE = $(call END_TO_END,-skip '^TestCore')
FLEET = go test -vet=off -tags vm,full,$(TAGS) -count 1 -timeout 60m -v ./test/fleet $(RESULTS_ONLY)
FUZZ_TIME ?= 30s
export RAPID_SEED ?= 1
# The linter's cache holds absolute paths. Shared with a clone that has gone, it reports the lines that nolint excuses.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint

.PHONY: run build app typescript docs dist deb image test test-wide test-fleet test-wide-and-fleet test-full
.PHONY: check lint unit soak fuzz bench test-programs wide-checks fleet-parts clean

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
	@go run ./test/prepare & images=$$!; $(MAKE) check; checked=$$?; wait $$images && exit $$checked
	$(VM_TEST) ./desktop/vm/qemu
	$(call END_TO_END,-run '^TestCore')

test-wide: wide-checks
	$(WIDE)

test-fleet: fleet-parts
	$(FLEET)

# The fleet's tests spend much of their time waiting for leases, so the others run meanwhile.
test-wide-and-fleet: wide-checks fleet-parts
	($(FLEET)) & fleet=$$!; ($(WIDE)); wide=$$?; wait $$fleet && exit $$wide

wide-checks: test-programs typescript
	@scripts/setup wide
	@for system in darwin windows; do GOOS=$$system go vet ./cmd/carrel ./sdk/... || exit; done
	cd sdk/typescript && npm run --silent check && node --test-reporter=dot test/offline.test.js
	$(VM_TEST) ./test/parity
	go run ./test/prepare wide

fleet-parts: test-programs
	@scripts/setup fleet
	go run ./test/prepare

test-full: test test-wide-and-fleet
	@scripts/setup full
	go run ./test/prepare full
	go test -tags vm,full,$(TAGS) -count 1 -timeout 90m -v -run '^TestFull' ./test/e2e
	go test -tags vm,full,$(TAGS) -count 1 -timeout 90m -parallel $(shell nproc) -v ./test/full

check: lint unit

lint:
	@scripts/setup check
	go vet -tags vm,full,$(TAGS) ./...
	golangci-lint run
	cd web/ui && npm run --silent check
	cd test/mcp && npm run --silent check
	cd test/e2b && npm run --silent check
	$(PYTHON)/ruff check --quiet && $(PYTHON)/ruff format --quiet --diff sdk examples suites
	$(PYTHON)/mypy --strict --cache-dir .cache/mypy sdk/python/src sdk/eval/osworld.py examples suites

unit:
	@scripts/setup check
	GORACE=atexit_sleep_ms=0 go test -race -vet=off -tags $(TAGS) ./...
	cd sdk/python && PYTHONPATH=src ../../$(PYTHON)/pytest -q -p no:cacheprovider tests/test_retries.py tests/test_history.py

soak: test-programs typescript fuzz
	@scripts/setup wide
	go run ./test/prepare wide
	CARREL_SOAK=1 $(VM_TEST) -timeout 6h -v ./test/e2e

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
	go build -race -tags $(TAGS) -buildvcs=false -o .cache/bin/carrel-race ./cmd/carrel

clean:
	rm -rf bin dist .cache test/artifacts web/ui/node_modules web/ui/static/built sdk/typescript/{dist,node_modules,src/api.ts}
