//go:build system

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

const (
	// writerVar turns the test binary into the service of the workload that it names.
	writerVar = "BELAY_TEST_WRITER"
	nodeVar   = "BELAY_TEST_NODE"
	logName   = "records"
	pace      = 50 * time.Millisecond
)

// runWriter appends numbered records whenever belay says that the workload's
// volume is ready on this node, and prints each once it is synced. It stops only
// when it hears that the workload has left, so on a node that is cut off it
// writes on, as a database would. On standard error it reports a second writer.
func runWriter(workload string) {
	c, node := client.New(os.Getenv("BELAY_ROOT")), os.Getenv(nodeVar)
	for ; ; time.Sleep(pace) {
		volume, err := c.Path(context.Background(), workloadRef(workload), "data")
		if err != nil {
			continue
		}
		log, err := os.OpenFile(filepath.Join(volume.Path, logName), os.O_RDWR|os.O_APPEND, 0)
		if err != nil {
			continue // it was taken away again
		}
		left := make(chan struct{})
		go func() {
			awaitDeparture(c, workload, node)
			close(left)
		}()
		if err := appendRecords(log, node, left); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		log.Close()
	}
}

func awaitDeparture(c *client.Client, workload, node string) {
	for ; ; time.Sleep(2 * pace) {
		list, err := c.Workloads().List(context.Background(), client.Query{Namespace: api.DefaultNamespace, Name: workload})
		if err == nil && (len(list.Items) == 0 || list.Items[0].Spec.Node != node || !list.Items[0].Deleted.IsZero()) {
			return
		}
	}
}

func appendRecords(log *os.File, node string, left <-chan struct{}) error {
	// The machines share a kernel, so this lock sees a writer on any of them.
	if err := unix.Flock(int(log.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("a second writer has the volume: %w", err)
	}
	var earlier bytes.Buffer
	if _, err := earlier.ReadFrom(log); err != nil {
		return err
	}
	for n := bytes.Count(earlier.Bytes(), []byte("\n")); ; n++ {
		record := fmt.Sprintln(n, node)
		if _, err := log.WriteString(record); err != nil {
			return err
		}
		if err := log.Sync(); err != nil {
			return err
		}
		fmt.Print(record)
		select {
		case <-left:
			return nil
		case <-time.After(pace):
		}
	}
}
