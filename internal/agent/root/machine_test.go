package root

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestHardwareIDOutlastsAnUpgradeOfTheFirmware(t *testing.T) {
	sys := sandbox.Dir(t)
	must(t, os.MkdirAll(sys+"/class/dmi/id", 0o700))
	id := func(uuid string) string {
		must(t, os.WriteFile(sys+"/class/dmi/id/product_uuid", []byte(uuid+"\n"), 0o600))
		return hardwareID(sys)
	}
	first := id("EC2A1B3C-4D5E-6F70-8192-A3B4C5D6E7F8")
	if first == "" || first != id("3c1b2aec-5e4d-706f-8192-a3b4c5d6e7f8") || first == id("ec2a1b3c-4d5e-6f70-8192-a3b4c5d6e7f9") {
		t.Error("a UUID's case and byte order must not matter, and its value must")
	}
	for _, placeholder := range []string{"", "00000000-0000-0000-0000-000000000000", "03000200-0400-0500-0006-000700080009"} {
		if id(placeholder) != "" {
			t.Errorf("%q is taken for an ID", placeholder)
		}
	}
}

func pretend(t *testing.T, ids MachineIDs) {
	actual := thisMachine
	t.Cleanup(func() { thisMachine = actual })
	thisMachine = func() MachineIDs { return ids }
}

func TestRootTellsAnotherMachineByEitherID(t *testing.T) {
	r := open(t, sandbox.Dir(t))
	pretend(t, MachineIDs{"board", "system"})
	id := Identity{Machine: r.Bind(Identity{})}
	for now, same := range map[MachineIDs]bool{
		{"board", "system"}: true, {"", "system"}: true, {"board", ""}: true, {}: true,
		{"other", "system"}: false, {"board", "other"}: false, {"", "other"}: false,
	} {
		pretend(t, now)
		if err := r.CheckMachine(id); (err == nil) != same {
			t.Errorf("on %+v: %v", now, err)
		}
	}
}

func TestRecordsFollowTheRootWhenItsMachineGainsAnID(t *testing.T) {
	r := open(t, sandbox.Dir(t))
	pretend(t, MachineIDs{System: "system"})
	id := Identity{Machine: r.Bind(Identity{})}
	must(t, durable.MakeDir(r.stamped(Machine())))
	must(t, os.WriteFile(filepath.Join(r.stamped(Machine()), "record"), nil, 0o600))
	pretend(t, MachineIDs{"board", "system"})
	r.Bind(id)
	_, err := os.Stat(filepath.Join(r.stamped(Machine()), "record"))
	must(t, err)
}

func TestIdentityOfEachFormatIsRead(t *testing.T) {
	r := open(t, sandbox.Dir(t))
	pretend(t, MachineIDs{System: "new"})
	for text, errMayBeCopy := range map[string]bool{
		`{"format":1,"root":"r","node":"a","cluster":"c"}`:                                        false,
		`{"format":2,"machine":{"system":"old","stamp":"s"},"root":"r","node":"a","cluster":"c"}`: true,
	} {
		must(t, os.WriteFile(filepath.Join(r.Path, layout.Identity), []byte(text), 0o600))
		id, err := r.Identity()
		if err != nil || id.Node != "a" || (r.CheckMachine(id) != nil) != errMayBeCopy {
			t.Errorf("%s: %+v, %v", text, id, err)
		}
	}
}

func TestUpgradedRootStartsOnFullDisk(t *testing.T) {
	r := open(t, tmpfs(t, sandbox.Dir(t), "nr_inodes=2"))
	must(t, os.WriteFile(filepath.Join(r.Path, layout.Identity), []byte(`{"format":1,"root":"r","node":"a","cluster":"c"}`), 0o600))
	id, err := r.Identity()
	must(t, err)
	id.Machine = r.Bind(id)
	must(t, r.SetIdentity(id))
	id.Store = "new"
	wantError(t, r.SetIdentity(id), "no space")
}
