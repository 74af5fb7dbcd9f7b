package plan

import (
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// planDependency removes a deleted secret, config map, class or driver's
// settings once nothing links to it.
func (p *planner) planDependency(deleted time.Time) {
	var users []api.Ref
	keys := p.users(p.key)
	if !deleted.IsZero() {
		keys = append(keys, p.users(credentialTopic(p.key))...)
		p.await(credentialTopic(p.key))
	}
	for _, user := range keys {
		ref := model.Parse(user).Ref
		switch ref.Kind {
		case model.KindAssignment:
			ref.Kind = api.KindWorkload
		case api.KindAttachment:
			ref.Name += "@" + p.attachments.get(user).Node
		}
		users = append(users, ref)
	}
	slices.SortFunc(users, model.CompareRefs)
	users = slices.Compact(users)
	switch {
	case deleted.IsZero():
		p.say(p.key, api.StateReady, "", users...)
	case len(users) > 0:
		p.say(p.key, api.StateDeleting, "it is still used by "+model.Enumerate(users), users...)
	default:
		p.write("remove", Writes{p.key: nil})
		p.say(p.key, api.StateDeleting, p.firstError(p.Steps))
	}
}
