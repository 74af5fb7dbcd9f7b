package apiserver

import (
	"cmp"
	"context"

	"github.com/belay-storage/belay/api"
)

// Flusher is a Local that can write out a disk volume in use, which is what finds a lost write.
type Flusher interface {
	FlushDisk(ctx context.Context, handle string) error
}

// FlushVolume writes out a disk volume that is in use on this node, so that its status
// shows any write that it has lost. It does nothing to other volumes.
func (s *Service) FlushVolume(ctx context.Context, namespace, name string) error {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return err
	}
	volume, err := s.reader(ctx).findChecked(named)
	if err != nil {
		return err
	}
	disks, ok := s.config.Local.(Flusher)
	if !ok || !isDisk(volume.Spec) || volume.Provision != nil || cmp.Or(volume.Node, s.config.Node) != s.config.Node {
		return nil
	}
	return classify(ctx, disks.FlushDisk(ctx, volume.Spec.CSI.Handle), api.CodeConflict, "flush "+name)
}

func (s *Service) serveFlush(x *exchange) error {
	return answer(x, struct{}{}, s.FlushVolume(x.r.Context(), x.query.Get("namespace"), x.query.Get("name")))
}
