// Command belay gives workloads their volumes, and takes them away again.
package main

import (
	"os"

	"github.com/belay-storage/belay/internal/cli"
	"github.com/belay-storage/belay/internal/linux/worker"
)

func main() {
	worker.Main()
	os.Exit(cli.Main())
}
