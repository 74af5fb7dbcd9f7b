package base

import (
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/driver"
)

// CheckPool is Busy while a disk that holds a root's volumes is missing. Until
// it is back nothing may be made there, and what is absent is not deleted.
// It changes nothing. DataPath makes the same check.
func CheckPool(dir string) error { return busy(root.CheckPool(dir)) }

func usePool(dir, kind string) error { return busy(root.UsePool(dir, kind)) }

func busy(err error) error {
	if err == nil {
		return nil
	}
	return Errorf(driver.Busy, "%v", err)
}
