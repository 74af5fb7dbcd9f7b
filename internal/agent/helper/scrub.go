package helper

import (
	"errors"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/scrub"
)

// scrubbed hides a request's secrets in a built-in driver's error, which may
// quote the kernel or a mount program.
func scrubbed(err error, mountOptions []string, settings map[string]string) error {
	if err == nil {
		return nil
	}
	message := scrub.Known(err.Error(), scrub.Values(nil, mountOptions, settings))
	if message == err.Error() {
		return err
	}
	var clean driver.Error
	if coded, ok := errors.AsType[*driver.Error](err); ok {
		clean = *coded
	}
	clean.Code, clean.Message = driver.CodeOf(err), message
	return &clean
}
