package apiserver

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest"
)

func (s *Service) serveApplyManifest(x *exchange) error {
	dryRun, err := x.flag("dryRun")
	if err != nil {
		return err
	}
	return serveManifest(x, func(objects api.Objects) ([]api.Change, error) {
		return s.Apply(x.r.Context(), objects, ApplyOptions{DryRun: dryRun})
	})
}

func (s *Service) serveDeleteManifest(x *exchange) error {
	return serveManifest(x, func(objects api.Objects) ([]api.Change, error) {
		refs := objects.Refs()
		slices.Reverse(refs)
		return s.Delete(x.r.Context(), refs...)
	})
}

func serveManifest(x *exchange, change func(api.Objects) ([]api.Change, error)) error {
	file, namespace := cmp.Or(x.query.Get("file"), "manifest"), x.query.Get("namespace")
	if err := checkQuery(api.KindClaim, Query{Namespace: namespace}); err != nil {
		return err
	}
	set, err := manifest.Parse(file, x.body, namespace)
	if err == nil {
		err = set.CheckAny()
	}
	if err != nil {
		return classify(x.r.Context(), withPosition(err), api.CodeInvalid, "the request's body")
	}
	changes, err := change(set.Objects)
	return answer(x, listOf(changes, set.Notices...), withPosition(set.Locate(err)))
}

// withPosition moves the file and line that wrap a refusal into it, since only
// the refusal is sent.
func withPosition(err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	placed := *refusal
	placed.Position = strings.TrimSuffix(strings.TrimSuffix(err.Error(), refusal.Error()), ": ")
	return &placed
}
