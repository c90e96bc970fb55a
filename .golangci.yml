version: "2"
run:
  build-tags: [vm, full, vpx]
linters:
  enable: [bodyclose, depguard, errorlint, misspell, revive, unconvert]
  settings:
    depguard:
      # Imports point one way. The packages under desktop/ may import each other, and never desktop itself.
      rules:
        proto:
          files: ["${config-path}/proto/**"]
          list-mode: lax
          allow: [github.com/carrel-vm/carrel/proto]
          deny:
            - {pkg: github.com/carrel-vm/carrel/, desc: see the layout in docs/architecture.md}
        leaves:
          files: ["${config-path}/capture/**", "${config-path}/input/**", "${config-path}/images/**", "${config-path}/sdk/**"]
          list-mode: lax
          allow: [github.com/carrel-vm/carrel/proto, github.com/carrel-vm/carrel/capture, github.com/carrel-vm/carrel/input,
            github.com/carrel-vm/carrel/images/oci, github.com/carrel-vm/carrel/sdk/go, github.com/carrel-vm/carrel/test/container]
          deny:
            - {pkg: github.com/carrel-vm/carrel/, desc: see the layout in docs/architecture.md}
        guest-agent:
          files: ["${config-path}/guest-agent/**"]
          list-mode: lax
          allow: [github.com/carrel-vm/carrel/proto, github.com/carrel-vm/carrel/input, github.com/carrel-vm/carrel/guest-agent]
          deny:
            - {pkg: github.com/carrel-vm/carrel/, desc: see the layout in docs/architecture.md}
        desktop:
          files: ["${config-path}/desktop/**", "!$test"]
          list-mode: lax
          allow: [github.com/carrel-vm/carrel/proto, github.com/carrel-vm/carrel/input, github.com/carrel-vm/carrel/capture, github.com/carrel-vm/carrel/images, github.com/carrel-vm/carrel/desktop/]
          deny:
            - {pkg: github.com/carrel-vm/carrel/, desc: see the layout in docs/architecture.md}
        web:
          files: ["${config-path}/web/**", "!$test"]
          list-mode: lax
          allow: [github.com/carrel-vm/carrel/proto, github.com/carrel-vm/carrel/input, github.com/carrel-vm/carrel/capture, github.com/carrel-vm/carrel/desktop, github.com/carrel-vm/carrel/web]
          deny:
            - {pkg: github.com/carrel-vm/carrel/, desc: see the layout in docs/architecture.md}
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
