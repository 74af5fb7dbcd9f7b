export CGO_ENABLED := 0

.PHONY: belay test test-system lint bench soak

belay:
	go build -o $@ ./cmd/belay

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

# Needs what test-system does.
soak:
	test/soak/run
