version: "2"
run:
  build-tags: [system]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, exhaustive, forbidigo, misspell, nolintlint, revive, unconvert]
  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^os\.(Root\.)?RemoveAll$
          msg: it deletes through mounts; use rmtree
        - pattern: ^(unix|syscall)\.Unmount$
          msg: use mount.UnmountTop
    exhaustive:
      check: [switch, map]
    depguard:
      # Imports go down the tree of docs/architecture.md. There is one rule for each of its lines.
      # The upper ones name what is above them, and the lower ones what is below.
      rules:
        cli:
          files: ["**/internal/cli/**", "!$test"]
          deny:
            - &tests {pkg: github.com/belay-storage/belay/test, desc: the product needs no test code}
        tools:
          files: ["**/internal/tools/**", "!$test"]
          deny:
            - *tests
            - &cli {pkg: github.com/belay-storage/belay/internal/cli, desc: imports go down the tree}
        front:
          files: ["**/internal/front/**", "!$test"]
          deny:
            - *tests
            - *cli
            - &tools {pkg: github.com/belay-storage/belay/internal/tools, desc: imports go down the tree}
        daemon:
          files: ["**/internal/daemon/**", "!$test"]
          deny:
            - *tests
            - *cli
            - *tools
            - &front {pkg: github.com/belay-storage/belay/internal/front, desc: imports go down the tree}
        apiserver:
          files: ["**/internal/apiserver/**", "!$test"]
          deny:
            - *tests
            - *cli
            - *tools
            - *front
            - &daemon {pkg: github.com/belay-storage/belay/internal/daemon, desc: imports go down the tree}
        manifest:
          files: ["**/internal/manifest/**", "!$test"]
          deny:
            - *tests
            - *cli
            - *tools
            - *front
            - *daemon
            - &apiserver {pkg: github.com/belay-storage/belay/internal/apiserver, desc: imports go down the tree}
        data:
          files: ["**/internal/data/**", "!$test"]
          list-mode: lax
          deny:
            - *tests
            - &internal {pkg: github.com/belay-storage/belay/internal, desc: imports go down the tree}
          allow:
            - github.com/belay-storage/belay/internal/data
            - github.com/belay-storage/belay/internal/agent
            - github.com/belay-storage/belay/internal/driver
            - github.com/belay-storage/belay/internal/store
            - github.com/belay-storage/belay/internal/core
            - github.com/belay-storage/belay/internal/linux
        agent:
          files: ["**/internal/agent/**", "!$test"]
          list-mode: lax
          deny:
            - *tests
            - *internal
          allow:
            - github.com/belay-storage/belay/internal/agent
            - github.com/belay-storage/belay/internal/driver
            - github.com/belay-storage/belay/internal/store
            - github.com/belay-storage/belay/internal/core
            - github.com/belay-storage/belay/internal/linux
        driver:
          files: ["**/internal/driver/**", "!$test"]
          list-mode: lax
          deny:
            - *tests
            - *internal
          allow:
            - github.com/belay-storage/belay/internal/driver
            - github.com/belay-storage/belay/internal/store
            - github.com/belay-storage/belay/internal/core
            - github.com/belay-storage/belay/internal/linux
        store:
          files: ["**/internal/store/**", "!$test"]
          list-mode: lax
          deny:
            - *tests
            - *internal
          allow:
            - github.com/belay-storage/belay/internal/store
            - github.com/belay-storage/belay/internal/core
            - github.com/belay-storage/belay/internal/linux
        core:
          files: ["**/internal/core/**", "!$test"]
          list-mode: lax
          deny:
            - *tests
            - *internal
          allow:
            - github.com/belay-storage/belay/internal/core
            - github.com/belay-storage/belay/internal/linux
        linux:
          files: ["**/internal/linux/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/belay-storage/belay/, desc: the kernel's packages know nothing of belay}
          allow:
            - github.com/belay-storage/belay/internal/linux
            - github.com/belay-storage/belay/mounts
            - github.com/belay-storage/belay/rmtree
        public:
          files: ["**/api/*.go", "**/client/*.go", "**/mounts/*.go", "!$test"]
          deny:
            - *tests
            - {pkg: github.com/belay-storage/belay/internal, desc: a public package imports nothing internal}
        # rmtree shares its walk with `belay gc`, and the walk is not part of its public surface.
        rmtree:
          files: ["**/rmtree/*.go", "**/internal/linux/{fspath,treeuse,treewalk}/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/sys/unix
            - github.com/belay-storage/belay/internal/linux/fspath
            - github.com/belay-storage/belay/internal/linux/treeuse
            - github.com/belay-storage/belay/internal/linux/treewalk
            - github.com/belay-storage/belay/mounts
        planners:
          files: ["**/internal/core/*/plan/**", "!$test"]
          list-mode: strict
          allow:
            - github.com/belay-storage/belay/api
            - github.com/belay-storage/belay/internal/core/annotation
            - github.com/belay-storage/belay/internal/core/builtin
            - github.com/belay-storage/belay/internal/core/bytesize
            - github.com/belay-storage/belay/internal/core/layout
            - github.com/belay-storage/belay/internal/core/model
            - bytes$
            - cmp$
            - crypto/sha256$
            - encoding/hex$
            - encoding/json$
            - errors$
            - fmt$
            - iter$
            - maps$
            - math$
            - path$
            - reflect$
            - slices$
            - strconv$
            - strings$
            - time$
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
    rules:
      # Only the planners' kinds of step, each a plan.Kind, must be handled in full.
      - linters: [exhaustive]
        text: of (key )?type ([^p]|p[^l]|plan\.[^K])
      # Tests, benchmarks and examples unmount what they have mounted themselves.
      - linters: [forbidigo]
        text: mount\.UnmountTop
        path: (_test\.go$|^(test|bench|examples)/)
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
