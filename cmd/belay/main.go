// Command belay gives workloads their volumes, and takes them away again.
package main

import (
	"os"

	"github.com/belay-storage/belay/internal/agent/helper"
	"github.com/belay-storage/belay/internal/cli"
	"github.com/belay-storage/belay/internal/front/run"
	"github.com/belay-storage/belay/internal/tools/doctor"
)

func main() {
	helper.Main()
	doctor.Main()
	run.Main()
	os.Exit(cli.Main())
}
