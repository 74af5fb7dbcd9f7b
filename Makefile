export CGO_ENABLED := 0

.PHONY: belay test test-system lint bench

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
	go test -tags system -p 1 -run '^$$' -bench . -benchtime 1x -timeout 2h ./bench/...
