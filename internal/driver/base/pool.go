package base

import (
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/pool"
)

// NewHandle returns the handle of the volume that a request asks for, and has the root
// remember the pool of its class.
func NewHandle(root, kind string, request driver.CreateRequest) (string, error) {
	p := pool.At(root, builtin.PoolPath(kind, request.Parameters))
	if err := p.Open(); err != nil {
		// Nothing was made in a pool that was never opened, so the claim can be given up.
		return "", Errorf(driver.Rejected, "%v", err)
	}
	return p.Handle(request.Name), nil
}

func busy(err error) error {
	if err == nil {
		return nil
	}
	return Errorf(driver.Busy, "%v", err)
}
