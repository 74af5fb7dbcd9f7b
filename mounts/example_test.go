package mounts_test

import (
	"context"
	"fmt"
	"log"

	"github.com/belay-storage/belay/mounts"
)

func ExampleAt() {
	m, isRoot, err := mounts.At("/proc")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(m.Type, isRoot)
	// Output: proc true
}

func ExampleTable_Holding() {
	table, err := mounts.Parse([]byte(`1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 8:16 / /mnt/ssd rw - xfs /dev/sdb rw
3 1 0:30 / /mnt rw - tmpfs cover rw`))
	if err != nil {
		log.Fatal(err)
	}
	m, _ := table.Holding("/mnt/ssd/db")
	fmt.Println("writes go to", m.Source)
	for _, m := range table.Under("/mnt") {
		fmt.Println("umount", m.Path)
	}
	// Output:
	// writes go to cover
	// umount /mnt
	// umount /mnt/ssd
}

func ExampleScan_Propagates() {
	host := &mounts.Namespace{Mounts: mounts.Table{{ID: 1, Device: 1, Root: "/", Path: "/", Shared: 1}}}
	container := &mounts.Namespace{
		Processes: []mounts.Process{{PID: 12, Command: "postgres"}},
		Mounts:    mounts.Table{{ID: 2, Device: 1, Root: "/mnt", Path: "/data"}},
	}
	var scan mounts.Scan
	fmt.Println(scan.Propagates(host, "/mnt/ssd", container, "/data/ssd"))
	// Output: the mount at /data in the namespace of postgres (pid 12) is private, so it receives no mounts; bind it again with slave or shared propagation
}

// Who keeps a filesystem from being released?
func ExampleScanUsage() {
	ctx := context.Background()
	m, _, err := mounts.At("/mnt/ssd")
	if err != nil {
		log.Fatal(err)
	}
	filesystem := mounts.Place{Device: m.Device, Path: "/"}
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, e := range scan.MountsOf(filesystem) {
		fmt.Println("mounted at", e.Mount.Path, "for", e.Namespace.Processes)
	}
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, use := range usage.Of(filesystem) {
		fmt.Println(use)
	}
	if usage.Incomplete != nil {
		fmt.Println("there may be more:", usage.Incomplete)
	}
}

func ExampleWatch() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	err := mounts.Watch(ctx, func(table mounts.Table) {
		proc, _ := table.Holding("/proc")
		fmt.Println("watching, with", proc.Type, "mounted")
		cancel()
	}, func(c mounts.Change) {
		fmt.Println(c.Mount.Path, "removed:", c.Removed)
	})
	fmt.Println(err)
	// Output:
	// watching, with proc mounted
	// context canceled
}
