package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

func (j *job) pod() api.Ref {
	return api.Ref{Kind: api.KindWorkload, Namespace: j.Namespace, Name: j.Pod}
}

// plan returns what to apply, and what to mount in which order. It notes the claims that
// the command can write to, and changes nothing else.
func (j *job) plan(ctx context.Context, c *client.Client) (api.Objects, []bind, error) {
	var objects api.Objects
	var binds []bind
	if j.Pod != "" {
		pods, err := c.Workloads().List(ctx, client.Query{Namespace: j.Namespace, Name: j.Pod})
		if err != nil {
			return objects, nil, err
		}
		for _, pod := range pods.Items {
			binds, err = bindsOf(pod, j.Container)
			if err == nil {
				j.podWritten = writtenClaims(pod, binds)
				j.podClaims, err = j.mayLoseWrites(ctx, c, j.podWritten)
			}
			if err != nil {
				return objects, nil, err
			}
		}
	}
	if len(j.Volumes) > 0 {
		claims, err := c.Claims().List(ctx, client.Query{Namespace: j.Namespace})
		if err != nil {
			return objects, nil, err
		}
		if err := j.checkExisting(claims.Items); err != nil {
			return objects, nil, err
		}
		objects = j.declare(claims.Items)
		if err := j.checkMissing(ctx, c, objects); err != nil {
			return objects, nil, err
		}
		j.missing = slices.Clone(objects.Claims)
		if err := j.correct(ctx, c, &objects, claims.Items); err != nil {
			return objects, nil, err
		}
		own, err := bindsOf(objects.Workloads[0], "")
		if err != nil {
			return objects, nil, err
		}
		binds, j.ownClaims = append(binds, own...), writtenClaims(objects.Workloads[0], own)
	}
	binds, err := arrange(binds)
	return objects, binds, err
}

// checkExisting refuses a class or size that was asked for, if no claim is new and one lacks it.
func (j *job) checkExisting(existing []api.Claim) error {
	var other error
	for _, mount := range j.Volumes {
		i := slices.IndexFunc(existing, func(c api.Claim) bool { return c.Name == mount.Volume })
		if i < 0 || j.corrects(existing[i]) {
			return nil
		}
		switch class, size := existing[i].Status.Class, max(existing[i].Spec.Size, existing[i].Status.Size); {
		case j.Claim.Class != nil && class != "" && class != *j.Claim.Class:
			other = fmt.Errorf("claim %s exists already, with class %s; leave out --class %s, or use another name", mount.Volume, class, *j.Claim.Class)
		case j.Claim.AccessModes != nil && !slices.Equal(j.Claim.AccessModes, existing[i].Spec.AccessModes):
			other = fmt.Errorf("claim %s exists already, with the access modes %v; leave out --access, or use another name", mount.Volume, existing[i].Spec.AccessModes)
		case size > 0 && size < j.Claim.Size:
			other = fmt.Errorf("claim %s exists already, with size %s, not %s; leave out --size, or run belay volume resize %[1]s %[3]s",
				mount.Volume, bytesize.Format(size), bytesize.Format(j.Claim.Size))
		}
	}
	return other
}

// corrects reports whether the job's flags describe anew a claim that has no volume.
func (j *job) corrects(claim api.Claim) bool {
	described := j.Claim.Class != nil || j.Claim.Size != 0 || j.Claim.AccessModes != nil || j.Annotations != nil
	used := slices.ContainsFunc(j.Volumes, func(mount api.Mount) bool { return mount.Volume == claim.Name })
	return described && used && claim.Status.State == api.StateWaiting && claim.Manifest == ""
}

// correct adds such claims to the objects. What the flags leave out stays as it is.
func (j *job) correct(ctx context.Context, c *client.Client, objects *api.Objects, existing []api.Claim) error {
	for _, claim := range existing {
		if !j.corrects(claim) {
			continue
		}
		if err := j.CheckClaim(ctx, c); err != nil {
			return err
		}
		claim.Spec.Class, claim.Spec.Size = cmp.Or(j.Claim.Class, claim.Spec.Class), cmp.Or(j.Claim.Size, claim.Spec.Size)
		if j.Claim.AccessModes != nil {
			claim.Spec.AccessModes = j.Claim.AccessModes
		}
		annotations := map[string]string{}
		maps.Copy(annotations, claim.Annotations)
		maps.Copy(annotations, j.Annotations)
		claim.Annotations = annotations
		objects.Claims = append(objects.Claims, claim)
	}
	return nil
}

// checkMissing refuses to create a claim that would only be read. It would be
// empty, and a backup of it would succeed.
func (j *job) checkMissing(ctx context.Context, c *client.Client, objects api.Objects) error {
	if len(objects.Claims) == 0 {
		return nil
	}
	for _, volume := range objects.Workloads[0].Spec.Volumes {
		if volume.ReadOnly && slices.ContainsFunc(objects.Claims, func(claim api.Claim) bool { return claim.Name == volume.Claim }) {
			ref := api.Ref{Kind: api.KindClaim, Namespace: j.Namespace, Name: volume.Claim}
			return fmt.Errorf("%s does not exist, and a read-only mount creates none\n"+
				"`belay get claims -A` lists those that do; `belay volume create` makes one, or brings back its retained data", ref)
		}
	}
	return j.CheckClaim(ctx, c)
}

// declare returns the job's workload, and those of its claims that are missing.
func (j *job) declare(existing []api.Claim) api.Objects {
	var objects api.Objects
	var spec api.WorkloadSpec
	for _, mount := range j.Volumes {
		name := mount.Volume
		found := slices.IndexFunc(existing, func(c api.Claim) bool { return c.Name == name })
		mount.Volume, mount.Device = volumeName(name), found >= 0 && existing[found].Spec.Block
		spec.Mounts = append(spec.Mounts, mount)
		if i := slices.IndexFunc(spec.Volumes, func(v api.WorkloadVolume) bool { return v.Claim == name }); i >= 0 {
			spec.Volumes[i].ReadOnly = spec.Volumes[i].ReadOnly && mount.ReadOnly
			continue
		}
		spec.Volumes = append(spec.Volumes, api.WorkloadVolume{Name: mount.Volume, Claim: name, ReadOnly: mount.ReadOnly})
		if found < 0 {
			objects.Claims = append(objects.Claims, api.Claim{Meta: api.Meta{Namespace: j.Namespace, Name: name}, Annotations: j.Annotations, Spec: j.Claim})
		}
	}
	objects.Workloads = []api.Workload{{Meta: api.Meta{Namespace: j.Namespace, Name: j.workload.Name}, Spec: spec}}
	return objects
}

// volumeName is the claim's name, unless that is more than a volume's may be.
func volumeName(claim string) string {
	if !validate.IsVolumeName(claim) {
		return layout.Hash(claim)
	}
	return claim
}

// bindsOf returns a workload's mounts: those of one container, or else all.
func bindsOf(w api.Workload, container string) ([]bind, error) {
	var binds []bind
	var containers []string
	ref := w.Ref(api.KindWorkload)
	for _, mount := range w.Spec.Mounts {
		if mount.Container != "" && !slices.Contains(containers, mount.Container) {
			containers = append(containers, mount.Container)
		}
		if container != "" && mount.Container != container {
			continue
		}
		mount.Container, mount.Path = "", filepath.Join("/", mount.Path)
		mount.ReadOnly = mount.ReadOnly || slices.ContainsFunc(w.Spec.Volumes, func(v api.WorkloadVolume) bool {
			return v.Name == mount.Volume && v.ReadOnly
		})
		binds = append(binds, bind{ref, mount})
	}
	switch {
	case len(binds) > 0:
		return binds, nil
	case len(containers) > 0:
		return nil, fmt.Errorf("%s has no mounts in a container %q\nthose with mounts are %s", ref, container, strings.Join(containers, ", "))
	default:
		// The command would write to the host where it expects a volume.
		return nil, fmt.Errorf("%s does not say where its volumes are mounted\ngive a container volumeMounts, or use `belay path`", ref)
	}
}

// arrange drops repeats and puts parents first.
func arrange(binds []bind) ([]bind, error) {
	slices.SortStableFunc(binds, func(a, b bind) int { return strings.Compare(a.Path, b.Path) })
	binds = slices.Compact(binds)
	for i, b := range binds {
		switch {
		case b.Path == "/":
			return nil, errors.New(b.String() + " cannot be mounted at /")
		case i == 0 || binds[i-1].Path != b.Path:
		case binds[i-1].workload == b.workload:
			return nil, fmt.Errorf("the containers of %s have different mounts at %s\nchoose one with --container", b.workload, b.Path)
		default:
			return nil, fmt.Errorf("%s already has a mount at %s\ngive -v another path", binds[i-1].workload, b.Path)
		}
	}
	return binds, nil
}
