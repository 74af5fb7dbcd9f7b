package manifest

import (
	own "github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/linux/account"
)

// ParseOwner reads USER[:GROUP], and returns it in numbers, as belay/owner is stored.
func ParseOwner(text string) (string, error) {
	owner, err := account.Resolve(text)
	if err == nil {
		_, err = own.ParseOwner(owner)
	}
	return owner, err
}

// readOwner takes a claim's owner from belay's annotation, or else from Podman's.
func readOwner(claim value, annotations map[string]string) map[string]string {
	written := annotation(claim, own.Owner.Name)
	text := written.text()
	if !written.present() {
		user, group := annotation(claim, "volume.podman.io/uid"), annotation(claim, "volume.podman.io/gid")
		written, text = either(user, group), user.text()+":"+group.text()
	}
	if !written.present() {
		return annotations
	}
	owner, err := ParseOwner(text)
	if err != nil {
		written.fail("%v", err)
	}
	return with(annotations, own.Owner.Name, owner)
}
