# packaging/dist runs nfpm in a directory that packaging/install has filled.
name: belay
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The belay authors
license: Apache-2.0
description: |
  crash-safe volume manager
  belay attaches, mounts, unmounts and detaches volumes, of its own kinds or from
  any CSI driver, for systemd services, Docker, Podman and other schedulers.
recommends: [e2fsprogs]
suggests: [xfsprogs]

# The root is not listed, so that no package manager takes it for its own to remove.
contents:
  - {src: belay, dst: /usr/bin/belay}
  - {src: etc/default/belay, dst: /etc/default/belay, type: config|noreplace}
  - {src: usr/lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: usr/share/man/man8/*, dst: /usr/share/man/man8/}
  - {src: usr/share/belay, dst: /usr/share/belay, type: tree}
  - {src: usr/share/doc/belay, dst: /usr/share/doc/belay, type: tree}
  - {src: usr/share/bash-completion/completions/belay, dst: /usr/share/bash-completion/completions/belay}
  - {src: usr/share/fish/vendor_completions.d/belay.fish, dst: /usr/share/fish/vendor_completions.d/belay.fish}
  - {src: usr/share/zsh/site-functions/_belay, dst: /usr/share/zsh/vendor-completions/_belay, packager: deb}
  - {src: usr/share/zsh/site-functions/_belay, dst: /usr/share/zsh/site-functions/_belay, packager: rpm}

scripts:
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/postremove

rpm:
  buildhost: localhost
