package hostconf

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func wantMounts(t *testing.T, files map[string]string, want ...Mount) {
	t.Helper()
	top := t.TempDir()
	for name, text := range files {
		path := filepath.Join(top, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := Read(top); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
}

func TestFstabMayWriteAnyByteInOctal(t *testing.T) {
	for written, want := range map[string]string{
		`/a\040b\011c\012d\134e`: "/a b\tc\nd\\e", `/\043\050x\051`: "/#(x)", `/caf\303\251`: "/café",
		`/a\134040`: `/a\040`, `/a\400\08\04`: `/a\400\08\04`,
	} {
		wantMounts(t, map[string]string{"etc/fstab": `LABEL=a\055b ` + written + ` ext4 no\141uto`}, Mount{Point: want, Source: "LABEL=a-b", Manual: true})
	}
}

func TestDropInsAmendAMountUnit(t *testing.T) {
	const etc, lib, unit = "etc/systemd/system/", "usr/lib/systemd/system/", "mnt-ssd.mount"
	const text = "[Mount]\nWhat=/dev/a\nWhere=/mnt/ssd\n"
	wantMounts(t, map[string]string{
		etc + unit:                  text,
		lib + unit + ".d/20.conf":   "[Mount]\nWhat=/dev/masked\n",
		etc + unit + ".d/20.conf":   "[Mount]\nWhat=/dev/last\n",
		lib + unit + ".d/10.conf":   "[Mount]\nWhat=/dev/first\n",
		etc + unit + ".d/30.orig":   "[Mount]\nWhat=/dev/ignored\n",
		etc + "mnt-.mount.d/1.conf": "[Mount]\nOptions=nofail\n",
	}, Mount{Unit: unit, Point: "/mnt/ssd", Source: "/dev/last", Manual: true, Optional: true})
	wantMounts(t, map[string]string{etc + unit: text, etc + "mount.d/1.conf": "[Unit]\nConditionHost=x\n"})
	wantMounts(t, map[string]string{etc + unit: "[Unit]\nConditionHost=x\n" + text, etc + unit + ".d/1.conf": "[Unit]\nConditionHost=\n"},
		Mount{Unit: unit, Point: "/mnt/ssd", Source: "/dev/a", Manual: true})
}
