package cli

import (
	"context"
	"io"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/manifest"
)

const asManifest = "manifest"

// printManifests is `get -o manifest`.
func (a *app) printManifests(ctx context.Context, k kind, query client.Query, watch bool) error {
	switch {
	case watch:
		return usagef("-o manifest cannot be combined with --watch")
	case !k.Declared():
		return usagef("%s have no manifests, because belay makes them itself; use -o yaml", k.Plural())
	}
	var list api.List[object]
	var nodes api.List[api.Node]
	err := a.read(ctx, a.root, func(ctx context.Context, c *client.Client) (err error) {
		list, err = a.listByAnyName(ctx, c, k, query)
		if err == nil && k.Kind == api.KindWorkload {
			nodes, err = c.Nodes().List(ctx, client.Query{})
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, warning := range list.Warnings {
		a.warn(warning)
	}
	objects := objectsOf(k, list.Items)
	// A single host's name is left out, so that the workloads apply on another.
	for i := 0; len(nodes.Items) <= 1 && i < len(objects.Workloads); i++ {
		objects.Workloads[i].Spec.Node = ""
	}
	text, err := manifest.Write(objects)
	if err != nil {
		return err
	}
	_, err = io.WriteString(a.stdout, text)
	return err
}

func objectsOf(k kind, items []object) api.Objects {
	var o api.Objects
	for _, item := range items {
		switch value := item.value.(type) {
		case api.Workload:
			o.Workloads = append(o.Workloads, value)
		case api.Claim:
			o.Claims = append(o.Claims, value)
		case api.Volume:
			o.Volumes = append(o.Volumes, value)
		case api.Class:
			o.Classes = append(o.Classes, value)
		case api.Driver:
			o.Drivers = append(o.Drivers, value)
		case api.Data:
			if k.Kind == api.KindSecret {
				o.Secrets = append(o.Secrets, value)
			} else {
				o.ConfigMaps = append(o.ConfigMaps, value)
			}
		}
	}
	return o
}
