package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// Give a workload a persistent volume, and find it on the host. This needs a
// running `belay serve`.
func Example() {
	ctx := context.Background()
	c := client.New("/var/lib/belay")
	defer c.Close()

	objects := api.Objects{
		Claims: []api.Claim{{Meta: api.Meta{Name: "db"}}},
		Workloads: []api.Workload{{
			Meta: api.Meta{Name: "postgres"},
			Spec: api.WorkloadSpec{Volumes: []api.WorkloadVolume{{Name: "data", Claim: "db"}}},
		}},
	}
	if _, err := c.Apply(ctx, objects, client.ApplyOptions{}); err != nil {
		log.Fatal(err)
	}
	if err := c.WaitReady(ctx, objects.Refs(), nil); err != nil {
		log.Fatal(err)
	}
	volume, err := c.Path(ctx, api.Ref{Kind: api.KindWorkload, Name: "postgres"}, "data")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(volume.Path)
}

// Tell a belay that is not running from one that refuses.
func ExampleErrUnreachable() {
	c := client.New("/nonexistent")
	defer c.Close()

	_, err := c.Claims().List(context.Background(), client.Query{Name: "db"})
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		fmt.Println("refused:", refusal.Code)
	} else if errors.Is(err, client.ErrUnreachable) {
		fmt.Println("belay is not running")
	}
	// Output: belay is not running
}

// Do what `belay apply -f db.yaml` does.
func ExampleClient_ApplyManifest() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	c := client.New("/var/lib/belay")
	defer c.Close()

	text, err := os.ReadFile("db.yaml")
	if err != nil {
		log.Fatal(err)
	}
	changes, err := c.ApplyManifest(ctx, client.Manifest{Text: text, File: "db.yaml"}, client.ApplyOptions{})
	if err != nil {
		log.Fatal(err)
	}
	err = c.WaitReady(ctx, api.RefsOf(changes.Items), func(progress api.Progress) {
		for _, pending := range progress.Pending {
			fmt.Printf("%s: %s %q\n", pending.Ref, pending.Step, pending.Reason)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
}

// Make a volume of 10 GiB with a filesystem of its own.
func ExampleClient_CreateVolume() {
	ctx := context.Background()
	c := client.New("/var/lib/belay")
	defer c.Close()

	claim, err := c.CreateVolume(ctx, "shop", "db", api.ClaimSpec{Class: new(api.ClassDisk), Size: 10 << 30})
	if err == nil {
		err = c.WaitReady(ctx, claim, nil)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// Follow every workload, through restarts of belay.
func ExampleCollection_Watch() {
	c := client.New("/var/lib/belay")
	defer c.Close()

	for {
		err := c.Workloads().Watch(context.Background(), client.Query{}, func(list api.List[api.Workload]) {
			for _, workload := range list.Items {
				fmt.Println(workload.Name, workload.Status.State)
			}
		})
		if !errors.Is(err, client.ErrUnreachable) {
			log.Fatal(err)
		}
		time.Sleep(time.Second)
	}
}
