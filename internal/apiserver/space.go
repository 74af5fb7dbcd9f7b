package apiserver

import (
	"cmp"
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Pools lists the pools of every node, by node. This node measures its own now, and
// the others' are as they last reported them.
func (s *Service) Pools(ctx context.Context) (api.List[api.Pool], error) {
	meter, ok := s.config.Local.(Meter)
	if !ok {
		return listOf[api.Pool](nil), nil
	}
	pools, err := meter.Pools(ctx)
	if err != nil || s.config.Cluster == nil {
		return listOf(pools), classify(ctx, err, api.CodeUnavailable, "the root's pools cannot be listed")
	}
	nodes, err := s.reader(ctx).nodes(Query{})
	if err != nil {
		return listOf(pools, "the pools of other nodes are not known: "+err.Error()), nil //nolint:nilerr // it is a warning
	}
	notes := s.config.Notes.List(model.PoolsPrefix)
	for _, node := range nodes {
		switch reported := notes[model.PoolsPrefix+node.Name].Pools; {
		case node.Name == s.config.Node:
		case len(reported) > 0:
			pools = append(pools, reported...)
		default:
			pools = append(pools, api.Pool{Node: node.Name, Reason: cmp.Or(node.Status.Reason, "it has not reported its pools; run belay df there")})
		}
	}
	slices.SortStableFunc(pools, func(a, b api.Pool) int { return cmp.Compare(a.Node, b.Node) })
	return listOf(pools), nil
}

func (s *Service) servePools(x *exchange) error {
	pools, err := s.Pools(x.r.Context())
	return answer(x, pools, err)
}

// ClaimsOf returns the claims of those volumes that keep accepts, each with its volume.
// Unlike a list of all claims, it reads the store once for the rest together.
func (s *Service) ClaimsOf(ctx context.Context, keep func(*model.Volume) bool) ([]api.Claim, []*model.Volume, error) {
	r := s.reader(ctx)
	all, err := loadAll[model.Volume](r, model.Prefix(api.KindVolume, ""))
	if err != nil {
		return nil, nil, err
	}
	var claims []api.Claim
	var volumes []*model.Volume
	for i := range all {
		volume := &all[i].object
		if volume.Claim.Name == "" || volume.Retained || volume.Provision != nil || !keep(volume) {
			continue
		}
		found, err := r.claims(Query{Namespace: volume.Claim.Namespace, Name: volume.Claim.Name})
		if err != nil {
			return nil, nil, err
		}
		if len(found) == 1 && found[0].Status.Volume == volume.Name {
			claims, volumes = append(claims, found[0]), append(volumes, volume)
		}
	}
	r.addUngrown(claims)
	return claims, volumes, nil
}

// Claim returns a claim as the store and the controller have it, without asking its volume.
func (s *Service) Claim(ctx context.Context, ref api.Ref) (api.Claim, error) {
	found, err := s.reader(ctx).claims(Query{Namespace: ref.Namespace, Name: ref.Name})
	if err != nil || len(found) == 0 {
		return api.Claim{}, cmp.Or(err, notFound(ref))
	}
	return found[0], nil
}

// shownClaims is claims, with what the nodes say of those that should grow by themselves.
func (r reader) shownClaims(q Query) ([]api.Claim, error) {
	claims, err := r.claims(q)
	r.addUngrown(claims)
	return claims, err
}

func (r reader) addUngrown(claims []api.Claim) {
	own, _ := r.note(model.UngrownPrefix + r.config.Node)
	notes := map[string]model.Note{"": own}
	if r.config.Cluster != nil && len(claims) > 0 {
		r.follow(model.UngrownPrefix)
		notes = r.config.Notes.List(model.UngrownPrefix)
	}
	for _, note := range notes {
		for i := 0; i < len(claims) && len(note.Ungrown) > 0; i++ {
			status := &claims[i].Status
			growth, stuck := note.Ungrown[status.Volume]
			if stuck && (status.Growth == nil || status.Growth.State == api.GrowthFailed) {
				status.Growth, status.Reason = &growth, growth.Reason
			}
		}
	}
}
