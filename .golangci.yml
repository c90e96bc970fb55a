version: "2"
run:
  build-tags: [vm, full, vpx]
linters:
  enable: [bodyclose, depguard, errorlint, misspell, revive, unconvert]
  settings:
    depguard:
      # Imports point one way. Each rule lists all of this module that its files may import.
      rules:
        proto:
          list-mode: lax
          deny: &the-rest
            - {pkg: github.com/carrel-vm/carrel/, desc: see the layers in docs/design/architecture.md}
          files:
            - "${config-path}/proto/**"
          allow:
            - github.com/carrel-vm/carrel/proto
        leaves:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/capture/**"
            - "${config-path}/input/**"
            - "${config-path}/images/**"
            - "${config-path}/sdk/**"
            - "${config-path}/internal/**"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images/oci
            - github.com/carrel-vm/carrel/images/recipefile
            - github.com/carrel-vm/carrel/sdk/go
            - github.com/carrel-vm/carrel/test/container
        guest-agent:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/guest-agent/**"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/guest-agent
        # Layer 0: what is on disk, the hypervisors, and the tables.
        base:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/desktop/auth/ops/**"
            - "${config-path}/desktop/capacity/**"
            - "${config-path}/desktop/config/**"
            - "${config-path}/desktop/egress/rules/**"
            - "${config-path}/desktop/session/state/**"
            - "${config-path}/desktop/storage/**"
            - "${config-path}/desktop/telemetry/**"
            - "${config-path}/desktop/vm/**"
            - "!${config-path}/desktop/vm/instance/**"
            - "${config-path}/fleet/kube/**"
            - "${config-path}/fleet/objstore/**"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images
            - github.com/carrel-vm/carrel/desktop/auth/ops
            - github.com/carrel-vm/carrel/desktop/capacity
            - github.com/carrel-vm/carrel/desktop/config
            - github.com/carrel-vm/carrel/desktop/egress/rules
            - github.com/carrel-vm/carrel/desktop/session/state
            - github.com/carrel-vm/carrel/desktop/storage
            - github.com/carrel-vm/carrel/desktop/telemetry
            - github.com/carrel-vm/carrel/desktop/vm$
            - github.com/carrel-vm/carrel/desktop/vm/agent
            - github.com/carrel-vm/carrel/desktop/vm/console
            - github.com/carrel-vm/carrel/desktop/vm/firecracker
            - github.com/carrel-vm/carrel/desktop/vm/jail
            - github.com/carrel-vm/carrel/desktop/vm/libvirt
            - github.com/carrel-vm/carrel/desktop/vm/process
            - github.com/carrel-vm/carrel/desktop/vm/qemu
        # Layer 1: one check each, the journal, and the network.
        checks:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/desktop/auth/approval/**"
            - "${config-path}/desktop/auth/budget/**"
            - "${config-path}/desktop/auth/identity/**"
            - "${config-path}/desktop/auth/policy/**"
            - "${config-path}/desktop/journal/**"
            - "${config-path}/desktop/egress/**"
            - "!${config-path}/desktop/egress/rules/**"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images
            - github.com/carrel-vm/carrel/desktop/auth/ops
            - github.com/carrel-vm/carrel/desktop/capacity
            - github.com/carrel-vm/carrel/desktop/config
            - github.com/carrel-vm/carrel/desktop/egress/rules
            - github.com/carrel-vm/carrel/desktop/session/state
            - github.com/carrel-vm/carrel/desktop/storage
            - github.com/carrel-vm/carrel/desktop/telemetry
            - github.com/carrel-vm/carrel/desktop/vm$
            - github.com/carrel-vm/carrel/desktop/vm/agent
            - github.com/carrel-vm/carrel/desktop/egress$
        # Layer 2: work on one VM.
        guest-work:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/desktop/action/**"
            - "${config-path}/desktop/template/**"
            - "${config-path}/desktop/vm/instance/**"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images
            - github.com/carrel-vm/carrel/desktop/auth/ops
            - github.com/carrel-vm/carrel/desktop/capacity
            - github.com/carrel-vm/carrel/desktop/config
            - github.com/carrel-vm/carrel/desktop/egress/rules
            - github.com/carrel-vm/carrel/desktop/session/state
            - github.com/carrel-vm/carrel/desktop/storage
            - github.com/carrel-vm/carrel/desktop/telemetry
            - github.com/carrel-vm/carrel/desktop/vm$
            - github.com/carrel-vm/carrel/desktop/vm/agent
            - github.com/carrel-vm/carrel/desktop/action
            - github.com/carrel-vm/carrel/desktop/egress$
            - github.com/carrel-vm/carrel/desktop/vm/instance
        # Layer 2: the pipeline, which knows no VM.
        pipeline:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/desktop/auth/*.go"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images
            - github.com/carrel-vm/carrel/desktop/auth/
            - github.com/carrel-vm/carrel/desktop/config
            - github.com/carrel-vm/carrel/desktop/egress$
            - github.com/carrel-vm/carrel/desktop/egress/rules
            - github.com/carrel-vm/carrel/desktop/journal
            - github.com/carrel-vm/carrel/desktop/session/state
            - github.com/carrel-vm/carrel/desktop/storage
            - github.com/carrel-vm/carrel/desktop/telemetry
        # Layer 3: a session, which knows nothing of authorization or the journal.
        session:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/desktop/session/*.go"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images
            - github.com/carrel-vm/carrel/desktop/auth/ops
            - github.com/carrel-vm/carrel/desktop/capacity
            - github.com/carrel-vm/carrel/desktop/config
            - github.com/carrel-vm/carrel/desktop/session/state
            - github.com/carrel-vm/carrel/desktop/storage
            - github.com/carrel-vm/carrel/desktop/telemetry
            - github.com/carrel-vm/carrel/desktop/vm$
            - github.com/carrel-vm/carrel/desktop/vm/agent
            - github.com/carrel-vm/carrel/desktop/action
            - github.com/carrel-vm/carrel/desktop/egress
            - github.com/carrel-vm/carrel/desktop/template
            - github.com/carrel-vm/carrel/desktop/vm/instance
        # Layer 4.
        operations:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/desktop/*.go"
            - "${config-path}/desktop/erasure/**"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images
            - github.com/carrel-vm/carrel/desktop/
        # Layer 5.
        fleet:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/fleet/*.go"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/images
            - github.com/carrel-vm/carrel/desktop
            - github.com/carrel-vm/carrel/fleet/
        # Layer 6: no door imports another, or anything that reaches a guest but the operations.
        doors:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/web/api/**"
            - "${config-path}/web/e2b/**"
            - "${config-path}/web/httpauth/**"
            - "${config-path}/web/incoming/**"
            - "${config-path}/web/live/**"
            - "${config-path}/web/mcp/**"
            - "${config-path}/web/osworld/**"
            - "${config-path}/web/ports/**"
            - "${config-path}/web/preview/**"
            - "${config-path}/web/previewurl/**"
            - "${config-path}/web/reply/**"
            - "${config-path}/web/ui/**"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/capture
            - github.com/carrel-vm/carrel/input
            - github.com/carrel-vm/carrel/desktop$
            - github.com/carrel-vm/carrel/desktop/action/command
            - github.com/carrel-vm/carrel/desktop/auth$
            - github.com/carrel-vm/carrel/desktop/auth/identity
            - github.com/carrel-vm/carrel/desktop/auth/ops
            - github.com/carrel-vm/carrel/desktop/config
            - github.com/carrel-vm/carrel/desktop/journal
            - github.com/carrel-vm/carrel/desktop/storage/recording
            - github.com/carrel-vm/carrel/desktop/telemetry
            - github.com/carrel-vm/carrel/desktop/vm/agent
            - github.com/carrel-vm/carrel/fleet/kube
            - github.com/carrel-vm/carrel/web/httpauth
            - github.com/carrel-vm/carrel/web/incoming
            - github.com/carrel-vm/carrel/web/live/
            - github.com/carrel-vm/carrel/web/previewurl
            - github.com/carrel-vm/carrel/web/reply
        router:
          list-mode: lax
          deny: *the-rest
          files:
            - "${config-path}/web/router/**"
            - "!$test"
          allow:
            - github.com/carrel-vm/carrel/proto
            - github.com/carrel-vm/carrel/internal/
            - github.com/carrel-vm/carrel/desktop$
            - github.com/carrel-vm/carrel/desktop/auth
            - github.com/carrel-vm/carrel/desktop/config
            - github.com/carrel-vm/carrel/fleet
            - github.com/carrel-vm/carrel/web/httpauth
            - github.com/carrel-vm/carrel/web/incoming
            - github.com/carrel-vm/carrel/web/ports
            - github.com/carrel-vm/carrel/web/previewurl
            - github.com/carrel-vm/carrel/web/reply
    misspell:
      ignore-rules: [controll]
  exclusions:
    presets: [std-error-handling]
    rules:
      # A gateway hands each answer on to the one place that closes it, which this linter cannot follow.
      - {path: web/router/, linters: [bodyclose]}
formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [github.com/carrel-vm/carrel]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
