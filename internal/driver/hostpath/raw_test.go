package hostpath

import (
	"os"
	"path/filepath"
	"testing"
)

func TestDiskIsKnownByItsNameOrElseByItsSlot(t *testing.T) {
	// Each call describes what sysfs shows of a disk.
	sys := t.TempDir()
	disk := func(dir string, attributes map[string]string) Identity {
		dir = filepath.Join(sys, dir)
		if err := os.MkdirAll(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		for name, value := range attributes {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(value+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		id, err := identifyDisk(dir, nil)
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	rebooted := func(id Identity) Identity {
		id.Boot = "later"
		return id
	}
	named := disk("slot1/virtio1/block/vda", map[string]string{"serial": "A", "size": "8", "diskseq": "1"})
	plain := disk("slot2/virtio2/block/vdb", map[string]string{"size": "8", "diskseq": "2"})
	again := disk("slot2/virtio5/block/vde", map[string]string{"size": "8", "diskseq": "5"})
	for name, c := range map[string]struct {
		first, found Identity
		same         bool
	}{
		"moved and grown":        {named, disk("slot3/virtio3/block/vdc", map[string]string{"serial": "A", "size": "16"}), true},
		"another serial number":  {named, disk("slot1/virtio1/block/vdd", map[string]string{"serial": "B", "size": "8"}), false},
		"attached anew":          {plain, again, false},
		"renumbered by a reboot": {plain, rebooted(again), true},
		"another slot":           {plain, rebooted(disk("slot4/virtio2/block/vdb", map[string]string{"size": "8"})), false},
	} {
		if c.first.allows(c.found) != c.same {
			t.Errorf("%s: taking %v for %v should be %t", name, c.found, c.first, c.same)
		}
	}
}
