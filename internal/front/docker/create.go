package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/manifest"
)

// createTimeout is how long a provision may go on failing.
const createTimeout = 5 * time.Second

func parseOptions(options map[string]string) (spec api.ClaimSpec, err error) {
	for _, key := range slices.Sorted(maps.Keys(options)) {
		switch value := options[key]; key {
		case "class":
			spec.Class = &value
		case "size":
			spec.Size, err = manifest.ParseClaimSize(value)
			if err != nil {
				return spec, fmt.Errorf("option size: %w", err)
			}
		case "access":
			spec.AccessModes, err = manifest.ParseAccessModes(value)
			if err != nil {
				return spec, fmt.Errorf("option access: %w", err)
			}
		default:
			if slices.Contains(ownerOptions, key) || slices.Contains(growOptions, key) {
				continue
			}
			return spec, fmt.Errorf("%.64q is not an option; the options are class and size, access, owner, grow-at and grow-limit, as in -o class=disk -o size=10Gi", key)
		}
	}
	return spec, nil
}

func (p *plugin) create(_ context.Context, r request) (answer, error) {
	spec, err := parseOptions(r.Opts)
	if err != nil {
		return answer{}, err
	}
	annotations, err := parseAnnotations(r.Opts)
	if err != nil {
		return answer{}, err
	}
	ctx, cancel := context.WithTimeout(p.ctx, longCall)
	defer cancel()
	return answer{}, explainTimeout(p.turns.take(ctx, r.Name, func() error { return p.claim(ctx, r.Name, spec, annotations, r.caller) }))
}

func (p *plugin) claim(ctx context.Context, name string, spec api.ClaimSpec, annotations map[string]string, by caller) error {
	if err := p.checkClass(ctx, spec.Class); err != nil {
		return err
	}
	old, err := find(ctx, p.Client.Claims(), name)
	switch {
	case err != nil:
		return err
	case old == nil:
	case old.Deleted.IsZero() && old.Status.Refused && old.Manifest == "":
		// It has no volume, so other options may correct it.
	case old.Deleted.IsZero():
		if err := checkSame(spec, *old); err != nil {
			return err
		}
		return p.resize(ctx, *old, spec.Size)
	default:
		if err := await(ctx, p.Client.WaitGone, claimRef(name), createTimeout); err != nil {
			return fmt.Errorf("an earlier volume of this name is still being removed: %w", err)
		}
	}
	// Retained data comes back at its own size and then grows, so that a refusal leaves it usable.
	asked := spec.Size
	spec.Size, err = p.checkRetained(ctx, name, spec)
	if err != nil {
		return err
	}
	claim := api.Claim{Meta: api.Meta{Namespace: api.DefaultNamespace, Name: name}, Annotations: annotations, Spec: spec}
	changes, err := p.Client.Apply(ctx, api.Objects{Claims: []api.Claim{claim}}, client.ApplyOptions{})
	if err != nil {
		return err
	}
	// A name that a lost store knew may have data at its driver, which a deletion could reclaim.
	fresh := changes[0].Action == api.Created && p.catalog.of(name) != assumed
	p.catalog.set(name, listed)
	p.point(name).block()
	if changes[0].Action == api.Created {
		// An engine creates any volume that a container names, and does not tell its user.
		p.Log.Info("created a claim for a container engine", "claim", name)
	}
	if fresh && by.docker {
		if made, _ := find(ctx, p.Client.Claims(), name); made != nil {
			p.catalog.noteMade(*made)
		}
	}
	err = await(ctx, p.Client.WaitReady, claimRef(name), createTimeout)
	if errors.As(err, new(stuck)) && fresh {
		return p.takeBack(ctx, name, err)
	}
	if err == nil && asked > spec.Size {
		return p.grow(ctx, name, asked)
	}
	return err
}

// takeBack deletes a claim that cannot get a volume. Were it left, Docker would
// take a second try, with other options, for done.
func (p *plugin) takeBack(ctx context.Context, name string, cause error) error {
	claim, err := find(ctx, p.Client.Claims(), name)
	if claim != nil && claim.Status.State == api.StateBound {
		return nil
	}
	if err == nil {
		err = p.deleteClaim(ctx, name)
	}
	return errors.Join(cause, err)
}

func (p *plugin) checkClass(ctx context.Context, class *string) error {
	if class == nil {
		return nil
	}
	classes, err := p.Client.Classes().List(ctx, client.Query{})
	var names []string
	for _, each := range classes.Items {
		names = append(names, each.Name)
	}
	if err != nil || slices.Contains(names, *class) {
		return err
	}
	return fmt.Errorf("option class: there is no class %.64q; the classes are %s", *class, strings.Join(names, ", "))
}

// checkSame lets an option that is left out match anything.
func checkSame(spec api.ClaimSpec, old api.Claim) error {
	const advice = "leave the option out, or use another name"
	switch size := cmp.Or(old.Spec.Size, old.Status.Size); {
	case spec.Class != nil && *spec.Class != old.Status.Class:
		return fmt.Errorf("it exists with class %q, not %q; %s", old.Status.Class, *spec.Class, advice)
	case spec.AccessModes != nil && !slices.Equal(spec.AccessModes, old.Spec.AccessModes):
		return fmt.Errorf("it exists with the access modes %v, not %v; %s", old.Spec.AccessModes, spec.AccessModes, advice)
	case spec.Size != 0 && spec.Size != size && old.Status.State != api.StateBound:
		return fmt.Errorf("it exists with size %s, not %s; %s", bytesize.Format(size), bytesize.Format(spec.Size), advice)
	default:
		return nil
	}
}

// checkRetained refuses options under which the name's data could not come back. It returns
// the size to ask for, which is at most that of the data.
func (p *plugin) checkRetained(ctx context.Context, name string, spec api.ClaimSpec) (int64, error) {
	volumes, err := p.Client.Volumes().List(ctx, client.Query{})
	if err != nil {
		return 0, err
	}
	advice := "leave the option out to get the data back, or delete it with `belay volume destroy " + name + "`"
	for _, v := range volumes.Items {
		switch have := v.Spec; {
		case v.Status.Claim != claimRef(name) || v.Status.State != api.StateRetained:
		case spec.Class != nil && *spec.Class != have.Class:
			err = fmt.Errorf("its retained data has class %q, not %q; %s", have.Class, *spec.Class, advice)
		case spec.Size > have.Size && have.Size > 0:
			return have.Size, nil
		default:
			return spec.Size, nil
		}
	}
	return spec.Size, err
}
