package annotation

import (
	"fmt"
	"strconv"
	"strings"
)

// IDs are a user and a group. Either is -1 if it is to stay as it is.
type IDs struct{ User, Group int }

// ParseOwner reads UID, UID:GID or :GID. Names are resolved before an owner is stored,
// since another node may number them otherwise.
func ParseOwner(text string) (IDs, error) {
	user, group, hasGroup := strings.Cut(text, ":")
	uid, uidErr := strconv.ParseUint(user, 10, 31)
	gid, gidErr := strconv.ParseUint(group, 10, 31)
	switch {
	case uidErr == nil && !hasGroup:
		return IDs{int(uid), -1}, nil
	case user == "" && gidErr == nil:
		return IDs{-1, int(gid)}, nil
	case uidErr == nil && gidErr == nil:
		return IDs{int(uid), int(gid)}, nil
	default:
		return IDs{}, fmt.Errorf("%.64q is not an owner; give UID or UID:GID, as in 999:999", text)
	}
}
