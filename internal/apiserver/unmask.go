package apiserver

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/scrub"
)

// An object is shown with its secrets masked. When it is applied again, each mask
// stands for the stored secret, and is never stored itself.

func unmaskClass(next, stored api.ClassSpec) *api.Error {
	return cmp.Or(unmaskSettings("parameters", next.Parameters, stored.Parameters), unmaskOptions("mountOptions", next.MountOptions, stored.MountOptions))
}

func unmaskVolume(next, stored api.VolumeSpec) *api.Error {
	none := new(api.CSI)
	return cmp.Or(
		unmaskSettings("spec.csi.volumeAttributes", cmp.Or(next.CSI, none).Attributes, cmp.Or(stored.CSI, none).Attributes),
		unmaskOptions("spec.mountOptions", next.MountOptions, stored.MountOptions),
	)
}

func unmaskWorkload(next, stored api.WorkloadSpec) *api.Error {
	for i, volume := range next.Volumes {
		if volume.CSI == nil {
			continue
		}
		was, _ := volumeNamed(stored, volume.Name)
		field := fmt.Sprintf("spec.volumes[%d].csi.volumeAttributes", i)
		if refusal := unmaskSettings(field, volume.CSI.Attributes, cmp.Or(was.CSI, new(api.InlineCSI)).Attributes); refusal != nil {
			return refusal
		}
	}
	return nil
}

func unmaskSettings(field string, settings, stored map[string]string) *api.Error {
	if name := scrub.UnmaskSettings(settings, stored); name != "" {
		return stillMasked(field + "[" + name + "]")
	}
	return nil
}

func unmaskOptions(field string, options, stored []string) *api.Error {
	if i := scrub.UnmaskOptions(options, stored); i >= 0 {
		return stillMasked(fmt.Sprintf("%s[%d]", field, i))
	}
	return nil
}

func stillMasked(field string) *api.Error {
	return &api.Error{Code: api.CodeInvalid, Field: field,
		Message: "has " + scrub.Masked + " in place of a secret, as belay prints it, and no such secret is stored here; put the real value in"}
}

// unmask puts the stored secrets back into the spec of an object that is being applied.
func unmask[Spec any](a *application, ref api.Ref, spec Spec, restore func(next, stored Spec) *api.Error) error {
	if !bytes.Contains(encode(spec), []byte(scrub.Masked)) {
		return nil
	}
	old, err := load[struct {
		Spec Spec `json:"spec"`
	}](a.reader, model.Key(ref))
	if err != nil {
		return err
	}
	return blame(ref, restore(spec, old.object.Spec))
}
