package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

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
