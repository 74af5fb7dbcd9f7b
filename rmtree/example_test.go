package rmtree_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/rmtree"
)

func ExampleRemove() {
	sandbox, err := os.MkdirTemp("", "job")
	if err != nil {
		log.Fatal(err)
	}
	err = rmtree.Remove(sandbox)
	for _, kept := range rmtree.Kept(err) {
		fmt.Println(kept.Path, kept.Reason)
	}
	fmt.Println(err)
	// Output: <nil>
}

func ExampleRemoveContext() {
	sandbox, err := os.MkdirTemp("", "job")
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(sandbox, "log"), nil, 0o600); err != nil {
		log.Fatal(err)
	}
	result, err := rmtree.RemoveContext(context.Background(), sandbox, rmtree.Options{Scan: rmtree.ScanNone})
	fmt.Printf("%+v %v\n", result, err)
	// Output: {Files:1 Dirs:1} <nil>
}
