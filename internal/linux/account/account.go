// Package account turns the names of users and groups into their numbers.
package account

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"os/user"
	"strings"
	"time"
)

const directoryTimeout = 10 * time.Second

// Resolve turns USER, USER:GROUP or :GROUP into the same with numbers. A user who is
// given by name and without a group brings their login group.
func Resolve(owner string) (string, error) {
	uid, gid, _ := strings.Cut(owner, ":")
	if !isNumber(uid) {
		found, err := lookupUser(uid)
		if err != nil {
			return "", err
		}
		uid, gid = found.Uid, cmp.Or(gid, found.Gid)
	}
	if !isNumber(gid) {
		found, err := lookupGroup(gid)
		if err != nil {
			return "", err
		}
		gid = found.Gid
	}
	return strings.TrimSuffix(uid+":"+gid, ":"), nil
}

func isNumber(text string) bool { return strings.Trim(text, "0123456789") == "" }

func lookupUser(name string) (*user.User, error) {
	if found, err := user.Lookup(name); err == nil {
		return found, nil
	}
	fields, err := getent("passwd", "user", name)
	if err != nil {
		return nil, err
	}
	return &user.User{Uid: fields[2], Gid: fields[3]}, nil
}

func lookupGroup(name string) (*user.Group, error) {
	if found, err := user.LookupGroup(name); err == nil {
		return found, nil
	}
	fields, err := getent("group", "group", name)
	if err != nil {
		return nil, err
	}
	return &user.Group{Gid: fields[2]}, nil
}

// getent asks the C library, which knows the accounts of LDAP, SSSD and systemd too. Go
// without cgo reads only the files in /etc.
func getent(database, what, name string) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), directoryTimeout)
	defer cancel()
	line, err := exec.CommandContext(ctx, "getent", "--", database, name).Output()
	fields := strings.Split(string(line), ":")
	if err != nil || len(fields) < 4 {
		return nil, fmt.Errorf("this host knows no %s %.64q; give the number, as you must for one that exists only in a container", what, name)
	}
	return fields, nil
}
