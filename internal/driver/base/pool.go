package base

import (
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/pool"
)

// CheckPool is Busy while a disk that holds a root's volumes is missing. Until
// it is back nothing may be made there, and what is absent is not deleted.
// It changes nothing. DataPath makes the same check.
func CheckPool(dir string) error { return busy(pool.Check(dir)) }

func usePool(dir, kind string) error { return busy(pool.Use(dir, kind)) }

func busy(err error) error {
	if err == nil {
		return nil
	}
	return Errorf(driver.Busy, "%v", err)
}
