package helper

import (
	"context"
	"os"
	"testing"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/driver/dir"
)

// whereAmI is a call that only the dir driver has. It fails, quoting its mount option.
var whereAmI = driver.Define(driver.Method{Name: "where"},
	func(_ dir.Driver, _ context.Context, option string) (int, error) {
		return os.Getpid(), &driver.Error{Code: driver.Rejected, Message: "bad " + option}
	},
	func(option string) driver.Subject { return driver.Subject{Handle: "v", MountOptions: []string{option}} })

func TestNewDriverCallRunsInTheHelperAndHidesPasswords(t *testing.T) {
	f := newFixture(t)
	wrapped := records.Keep(builtin.Dir, f.driver(builtin.Dir), f.Records())
	pid, err := whereAmI(t.Context(), wrapped, "password=hunter2")
	if pid != f.pid() || driver.CodeOf(err) != driver.Rejected || err.Error() != "bad password=[secret]" {
		t.Fatalf("process %d answered %v, and the helper is %d", pid, err, f.pid())
	}
}

func TestCallThatTheDriverLacksStartsNoHelper(t *testing.T) {
	f := newFixture(t)
	if _, err := whereAmI(t.Context(), f.driver(builtin.NFS), ""); driver.CodeOf(err) != driver.Unimplemented || f.process != nil {
		t.Fatalf("got %v, and the helper is %v", err, f.process)
	}
}
