package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/tools/gc"
)

// declaredPaths returns the paths of this host that the root's objects name. There are none
// if the host has no root, or the user may not read it.
func (a *app) declaredPaths(ctx context.Context) (paths []gc.Declared, err error) {
	identity, err := root.ReadIdentity(a.root)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	add := func(by api.Ref, node, path string) {
		if path != "" && (node == "" || node == identity.Node) {
			paths = append(paths, gc.Declared{Path: path, By: by.String()})
		}
	}
	err = a.read(ctx, a.root, func(ctx context.Context, c *client.Client) error {
		volumes, volumesErr := c.Volumes().List(ctx, client.Query{})
		for _, v := range volumes.Items {
			add(v.Ref(api.KindVolume), v.Status.Node, v.Spec.Local)
			if v.Spec.HostPath != nil {
				add(v.Ref(api.KindVolume), v.Status.Node, v.Spec.HostPath.Path)
			}
		}
		workloads, workloadsErr := c.Workloads().List(ctx, client.Query{})
		for _, w := range workloads.Items {
			for _, volume := range w.Spec.Volumes {
				if volume.HostPath != nil {
					add(w.Ref(api.KindWorkload), w.Spec.Node, volume.HostPath.Path)
				}
			}
		}
		classes, classesErr := c.Classes().List(ctx, client.Query{})
		for _, class := range classes.Items {
			add(class.Ref(api.KindClass), "", builtin.PoolPath(class.Spec.Driver, class.Spec.Parameters))
		}
		return errors.Join(volumesErr, workloadsErr, classesErr)
	})
	if err != nil {
		return nil, fmt.Errorf("nothing is collected while the root %s cannot say where its volumes are: %w", a.root, err)
	}
	return paths, nil
}
