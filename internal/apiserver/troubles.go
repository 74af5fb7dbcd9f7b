package apiserver

import (
	"cmp"
	"context"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/recordfiles"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/linux/fspath"
)

// questionOf reports false unless the volume should have data in a pool of this node.
func (r reader) questionOf(volume model.Volume) (recordfiles.Question, bool) {
	if !volume.InPool() || volume.Spec.CSI.Handle == "" || cmp.Or(volume.Node, r.config.Node) != r.config.Node {
		return recordfiles.Question{}, false
	}
	source := volume.Spec.CSI
	return recordfiles.Question{Key: records.Key{Driver: source.Driver, Handle: source.Handle}, Limited: source.Attributes[builtin.AttrLimited] == "true"}, true
}

// poolIsGone reports whether a volume is on this node, in a pool that its root does not know.
func (r reader) poolIsGone(volume model.Volume) bool {
	pools, hasPools := r.config.Local.(Pools)
	question, isHere := r.questionOf(volume)
	if _, id := builtin.SplitHandle(question.Handle); !hasPools || !isHere || id == "" {
		return false
	}
	troubles, _ := pools.DataTroubles(r.ctx, []recordfiles.Question{question}) // without an answer, it is not known to be gone
	return len(troubles) == 1 && troubles[0] != nil && troubles[0].PoolUnknown
}

// addTroubles says of each claim or volume whether its data is missing from its pool.
func (c Collection[T]) addTroubles(r reader, items []T) error {
	pools, ok := r.config.Local.(Pools)
	if !ok {
		return nil
	}
	var questions []recordfiles.Question
	var statuses []*api.Status
	for i := range items {
		shown := c.volume(&items[i])
		volume, err := shown.load(r)
		if err != nil {
			return err
		}
		if question, ok := r.questionOf(volume); ok && volume.Deleted.IsZero() {
			question.Unclaimed = shown.status.State == api.StateRetained
			questions, statuses = append(questions, question), append(statuses, shown.status)
		}
	}
	troubles, _ := pools.DataTroubles(r.ctx, questions) // the objects are worth showing without them
	for i, trouble := range troubles {
		// The condition of a disk volume says that already.
		if trouble != nil && (trouble.Code != recordfiles.PoolUnavailable || questions[i].Driver != builtin.Disk) {
			statuses[i].Reason = strings.TrimPrefix(statuses[i].Reason+"; "+trouble.String(), "; ")
		}
	}
	return nil
}

// spareWaiting takes back the destruction of each volume that waits for a pool at top. Once
// another disk is accepted there, it would be called done with the data still on the first.
func (s *Service) spareWaiting(ctx context.Context, top string) ([]api.Ref, error) {
	pools, ok := s.config.Local.(Pools)
	if !ok {
		return nil, nil
	}
	changes, err := s.transact(ctx, false, func(t *txn) error {
		volumes, err := loadAll[model.Volume](t.reader, model.Prefix(api.KindVolume, ""))
		if err != nil {
			return err
		}
		for _, volume := range volumes {
			question, ok := t.questionOf(volume.object)
			if !ok || !volume.object.Destroy {
				continue
			}
			troubles, err := pools.DataTroubles(ctx, []recordfiles.Question{question})
			if err != nil {
				return err
			}
			if at := troubles[0]; at != nil && at.Code == recordfiles.PoolUnavailable && (fspath.Contains(top, at.Path) || fspath.Contains(at.Path, top)) {
				t.write(volume.Entry, encode(volume.object.Spared()))
				t.report(refOf(volume.Key), api.Configured)
			}
		}
		return nil
	})
	return api.RefsOf(changes), err
}
