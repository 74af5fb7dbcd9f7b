package apiserver

import (
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/model"
)

// noticeUngrowable tells the user if a claim asks to grow by itself, and never will.
func (a *application) noticeUngrowable(claim model.Claim) error {
	if claim.Spec.Class == nil && annotation.Growing(claim.Annotations) == nil {
		return nil // most claims end here, and cost no reading
	}
	class, err := a.classOf(claim)
	asked := annotation.Growing(claim.Annotations, class.Annotations)
	if err != nil || asked == nil {
		return err
	}
	volume, err := a.volumeOf(claim)
	if err != nil {
		return err
	}
	limit, limited := annotation.GrowLimit.Of(asked)
	size := max(claim.Size(), volume.object.Spec.Size)
	var why string
	switch {
	case claim.Spec.Block:
		why = "belay cannot tell how full a raw volume is; use `belay volume resize`"
	case volume.exists() && volume.object.Spec.CSI == nil:
		why = "belay does not set the size of a hostPath, local or nfs volume"
	case class.Spec.Driver == builtin.Dir:
		why = "no dir volume does; use a class of the provisioner disk"
	case class.Spec.NoExpansion:
		why = fmt.Sprintf("class %s has allowVolumeExpansion: false; apply the class with true", class.Name)
	case !limited:
		why = fmt.Sprintf("neither it nor its class has %s; add that, with a size such as 100Gi", annotation.GrowLimit.Name)
	case limit < size:
		below, has := bytesize.Apart(limit, size)
		why = fmt.Sprintf("%s is %s, below its size of %s; raise the limit", annotation.GrowLimit.Name, below, has)
	default:
		return nil
	}
	a.notice("it will not grow by itself: " + why)
	return nil
}

// classOf returns a claim's class as this apply leaves it, which is zero if there is none.
func (a *application) classOf(claim model.Claim) (class api.Class, err error) {
	var name string
	if claim.Spec.Class != nil {
		name = *claim.Spec.Class
	} else {
		name, err = a.classGiven(claim)
	}
	if err != nil {
		return class, err
	}
	for _, builtIn := range builtin.Classes {
		if builtIn.Name == name {
			return builtIn, nil
		}
	}
	if name == "" {
		return class, nil
	}
	found, err := load[api.Class](a.reader, model.Key(api.Ref{Kind: api.KindClass, Name: name}))
	if written := a.Put[found.Key]; err == nil && written != nil {
		found.Value = written
		found, err = decode[api.Class](found.Entry)
	}
	return found.object, err
}
