export CGO_ENABLED := 0

ARCHES ?= amd64 arm64

.PHONY: belay install dist test test-system lint bench soak

belay:
	packaging/build $@

# Run `make` first: this builds nothing, so root needs no Go. Takes PREFIX and DESTDIR.
install:
	@test -x belay || { echo 'there is no ./belay to install; run `make` first' >&2; exit 1; }
	packaging/install belay

# Needs only Go. Takes VERSION and ARCHES.
dist:
	packaging/dist dist $(ARCHES)

# Needs only Go.
test:
	go test ./...

# Needs root, and the packages that .ci/install adds.
test-system:
	test/system

lint:
	go vet -tags system ./...
	golangci-lint run ./...

# Needs what test-system does, and a quiet machine.
bench:
	bench/run

# Needs what test-system does. Takes DURATION.
soak:
	test/soak/run $(DURATION)
