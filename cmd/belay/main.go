// Command belay gives workloads their volumes, and takes them away again.
package main

import (
	"os"

	"github.com/belay-storage/belay/internal/cli"
	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/helper"
	"github.com/belay-storage/belay/internal/run"
)

func main() {
	helper.Main()
	doctor.Main()
	run.Main()
	os.Exit(cli.Main())
}
