package apiserver

import (
	"cmp"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

// checkRef makes a reference safe to build a key from.
func checkRef(ref api.Ref) (api.Ref, error) {
	ref.Namespace = cmp.Or(ref.Namespace, api.DefaultNamespace)
	if !ref.Kind.Namespaced() {
		ref.Namespace = ""
	}
	return ref, validate.Ref(ref)
}

// checkRefs also drops repeats.
func checkRefs(refs []api.Ref) ([]api.Ref, error) {
	var checked []api.Ref
	seen := map[api.Ref]bool{}
	for _, ref := range refs {
		ref, err := checkRef(ref)
		if err != nil {
			return nil, err
		}
		if !seen[ref] {
			checked, seen[ref] = append(checked, ref), true
		}
	}
	return checked, nil
}

func checkQuery(kind api.Kind, q Query) (err error) {
	if q.Name != "" || q.Namespace != "" {
		_, err = checkRef(api.Ref{Kind: kind, Namespace: q.Namespace, Name: cmp.Or(q.Name, "all")})
	}
	return err
}

// sourceOf names the claim, secret or config map that a volume needs, if any.
func sourceOf(namespace string, volume api.WorkloadVolume) (api.Ref, bool) {
	ref := api.Ref{Namespace: namespace}
	switch {
	case volume.Claim != "":
		ref.Kind, ref.Name = api.KindClaim, volume.Claim
	case volume.Secret != nil:
		ref.Kind, ref.Name = api.KindSecret, volume.Secret.Name
	case volume.ConfigMap != nil:
		ref.Kind, ref.Name = api.KindConfigMap, volume.ConfigMap.Name
	case volume.CSI != nil:
		ref.Kind, ref.Name = api.KindSecret, volume.CSI.Secret
	}
	return ref, ref.Name != ""
}
