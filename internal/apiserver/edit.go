package apiserver

import (
	"bytes"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

// editVolumes gives a stored workload the volumes and mounts of next, and records
// which of them changed. It reports whether any did.
func editVolumes(workload *api.Workload, next api.WorkloadSpec) bool {
	old := workload.Spec
	workload.Spec.Volumes, workload.Spec.Mounts = next.Volumes, next.Mounts
	if bytes.Equal(encode(old), encode(workload.Spec)) {
		return false
	}
	workload.Edition++
	edits := map[string]api.VolumeEdit{}
	for _, volume := range next.Volumes {
		edit := workload.Edits[volume.Name]
		was, had := volumeNamed(old, volume.Name)
		altered := !bytes.Equal(encode(was), encode(volume))
		switch {
		case !had || altered && (was.EmptyDir == nil || volume.EmptyDir == nil):
			edit = api.VolumeEdit{Replaced: workload.Edition, Changed: workload.Edition}
		case altered || !slices.Equal(mountsOf(old, volume.Name), mountsOf(next, volume.Name)):
			edit.Changed = workload.Edition
		}
		if edit != (api.VolumeEdit{}) {
			edits[volume.Name] = edit
		}
	}
	workload.Edits = edits
	return true
}

func volumeNamed(spec api.WorkloadSpec, name string) (api.WorkloadVolume, bool) {
	if i := slices.IndexFunc(spec.Volumes, func(volume api.WorkloadVolume) bool { return volume.Name == name }); i >= 0 {
		return spec.Volumes[i], true
	}
	return api.WorkloadVolume{}, false
}

func mountsOf(spec api.WorkloadSpec, volume string) []api.Mount {
	return slices.DeleteFunc(slices.Clone(spec.Mounts), func(mount api.Mount) bool { return mount.Volume != volume })
}

// sayLostScratch names the emptyDirs that lose their files by an edit.
func (a *application) sayLostScratch(old, next api.WorkloadSpec) {
	var names []string
	for _, volume := range old.Volumes {
		if now, _ := volumeNamed(next, volume.Name); volume.EmptyDir != nil && now.EmptyDir == nil {
			names = append(names, volume.Name)
		}
	}
	if len(names) > 0 {
		a.notice("this edit deletes the files of emptyDir " + strings.Join(names, ", "))
	}
}
