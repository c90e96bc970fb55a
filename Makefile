# scripts/setup installs what each target needs, into the system or into .cache/bin.
export PATH := $(CURDIR)/.cache/bin:$(PATH)

# The guest agent is part of every template's key, so the same source must give the same bytes.
BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false

.PHONY: run build check lint unit test test-full soak bench clean

run:
	@scripts/setup run
	@$(MAKE) --no-print-directory build
	@exec bin/carrel serve --open desktop

build:
	@scripts/setup build
	$(BUILD) -ldflags='-s -w -buildid=' -o bin/carrel-guest ./cmd/carrel-guest
	$(BUILD) -o bin/carrel ./cmd/carrel
