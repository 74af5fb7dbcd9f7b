version: "2"
run:
  build-tags: [system]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, misspell, nolintlint, revive, unconvert]
  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^os\.(Root\.)?RemoveAll$
          msg: it deletes through mounts; use rmtree
    depguard:
      rules:
        kubernetes:
          files: ["!**/internal/manifest/**", "!**/internal/tools/kubelet/**", "!$test"]
          deny:
            - pkg: k8s.io
              desc: Kubernetes types are translated at the edge
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
