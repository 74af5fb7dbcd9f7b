package catalog_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/core/driver"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantErrno(tb testing.TB, err, want error) {
	tb.Helper()
	if !errors.Is(err, want) {
		tb.Fatalf("got %v, want %v", err, want)
	}
}

func wantError(tb testing.TB, err error, code driver.Code, words string) {
	tb.Helper()
	if err == nil || driver.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		tb.Fatalf("got code %d: %v\nwant code %d and %q", driver.CodeOf(err), err, code, words)
	}
}
