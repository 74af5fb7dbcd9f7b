//go:build system

package vm

import "testing"

func TestProjectQuotasLimitADirVolume(t *testing.T) { newGuest(t).boot(t, "quota.sh") }
