package apiserver

import (
	"cmp"
	"context"
	"path"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// acceptVolume takes an absolute path, or the name of a volume or of its claim.
func (s *Service) acceptVolume(ctx context.Context, namespace, nameOrPath string) (done []api.Acceptance, err error) {
	top := path.Clean(nameOrPath)
	switch {
	case path.IsAbs(nameOrPath):
	case nameOrPath == "" || strings.Contains(nameOrPath, "/"):
		err = refuse(api.CodeInvalid, api.Ref{}, "the name is %.64q; give that of a volume or a claim, or an absolute path", nameOrPath)
	default:
		top, err = s.pathOfVolume(ctx, api.Ref{Kind: api.KindClaim, Namespace: cmp.Or(namespace, api.DefaultNamespace), Name: nameOrPath})
	}
	var spared []api.Ref
	if err == nil {
		spared, err = s.spareWaiting(ctx, top)
	}
	if err == nil {
		done, err = s.config.Local.Accept(ctx, top)
	}
	if len(done) > 0 && len(spared) > 0 {
		done[0].Was += "; " + model.Enumerate(spared) + " is no longer to be destroyed, since its data is on that disk"
	}
	if err == nil && len(done) == 0 {
		err = refuse(api.CodeNotFound, api.Ref{}, "this root has published nothing from %s, so there is no disk to replace; check the path and the root", top)
	}
	return done, classify(ctx, err, api.CodeConflict, "accept "+top)
}

func (s *Service) pathOfVolume(ctx context.Context, claim api.Ref) (string, error) {
	volumes, err := s.Volumes().List(ctx, Query{})
	if err != nil {
		return "", err
	}
	found := ""
	for _, volume := range volumes.Items {
		if volume.Name != claim.Name && volume.Status.Claim != claim {
			continue
		}
		own := volume.Spec.Local
		if volume.Spec.HostPath != nil {
			own = volume.Spec.HostPath.Path
		}
		if found != "" && own != "" && own != found {
			return "", refuse(api.CodeConflict, api.Ref{}, "%s names both a claim and another volume; give the path: %s or %s", claim.Name, found, own)
		}
		found = cmp.Or(own, found)
	}
	if found == "" {
		return "", refuse(api.CodeNotFound, api.Ref{}, "there is no hostPath or local volume %.64q, nor a claim of one; for a Pod's own hostPath, give its path", claim.Name)
	}
	return path.Clean(found), nil
}
