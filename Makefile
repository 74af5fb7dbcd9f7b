export CGO_ENABLED := 0

ARCHES ?= amd64 arm64

.PHONY: belay install dist test test-race test-system test-slow lint bench soak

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

# The packages that have goroutines of their own. `go test -race ./...` takes far longer.
RACE_PACKAGES := ./client ./test/api $(addprefix ./internal/,agent/helper core/engine daemon/... driver/csi front/docker \
	linux/flight linux/treewalk linux/worker store/local/memory)

# A move, a fence, a restore, the standby and a change of leader.
RACE_CLUSTER := TestMoveWaitsUntilTheOldNodeLetsGo
RACE_CLUSTER := $(RACE_CLUSTER)|TestSilentNodeKeepsItsVolumesUntilItIsFenced
RACE_CLUSTER := $(RACE_CLUSTER)|TestRestoredStoreChangesNothingUntilEveryNodeHasReported
RACE_CLUSTER := $(RACE_CLUSTER)|TestWorkloadsRunOnWithoutEtcd
RACE_CLUSTER := $(RACE_CLUSTER)|TestNewControllerFinishesADetachThatWasNotRecorded

# Needs a C compiler. The tests of a cluster also need what test-system does, and skip
# without it. The tests of the binary build that with the race detector too.
test-race:
	CGO_ENABLED=1 go test -race -p 4 $(RACE_PACKAGES)
	CGO_ENABLED=1 go test -race -tags faults,grpcnotrace,system -run '^($(RACE_CLUSTER))$$' ./test/cluster

# Needs root, and the packages that .ci/install adds.
test-system:
	test/system

# Needs root, and what `.ci/install --all` adds. It is not part of CI: run it before a release.
test-slow:
	test/system --slow
	go test ./test/sim -run Seeds -seeds 30000

lint:
	go vet -tags faults,grpcnotrace,system ./...
	golangci-lint run ./...

# Needs what test-slow does, and a quiet machine.
bench:
	bench/run

# Needs what test-system does. Takes DURATION.
soak:
	test/soak/run $(DURATION)
