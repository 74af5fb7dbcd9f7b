package plan

import (
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// growing returns what a volume's claim and class say about growing by itself, which is
// up to the node that has it mounted. A dir volume with no limit has nothing to grow.
func (p *planner) growing(source model.Source) map[string]string {
	volume, claim := p.volumes.get(volumeKey(source.Name)), p.claims.get(claimKey(source.Claim))
	unlimited := source.Driver == builtin.Dir && source.Attributes[builtin.AttrLimited] != "true"
	if volume == nil || claim == nil || unlimited {
		return nil
	}
	var ofClass map[string]string
	if _, class := p.classNamed(volume.Spec.Class); class != nil {
		ofClass = class.Annotations
	}
	return annotation.Growing(claim.Annotations, ofClass)
}

// classTopic groups the volumes of a class.
func classTopic(name string) string { return "#class/" + name }
