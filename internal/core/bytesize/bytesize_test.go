package bytesize

import (
	"math"
	"testing"
)

func TestSizesAreWrittenAsPeopleWriteThem(t *testing.T) {
	for size, want := range map[int64]string{
		0: "0B", 512: "512B", 4096: "4Ki", 5000: "5k", 4097: "4Ki", 64 << 20: "64Mi", 1536 << 20: "1.5Gi", 1500 << 20: "1500Mi", 25e8: "2.5G", 10e9: "10G", 100e6: "100M",
		97660 << 10: "100M", 97500 << 10: "95.2Mi", 1<<20 - 1: "1Mi", 1288490189: "1.2Gi",
		20<<30 + 512<<20: "20.5Gi", 1<<30 + 12345678: "1.01Gi", 300<<20 + 4096: "300Mi", math.MaxInt64: "8Ei",
	} {
		if got := Format(size); got != want {
			t.Errorf("%d is written %s, not %s", size, got, want)
		}
	}
}

func TestSizesThatAreComparedNeverLookTheSame(t *testing.T) {
	if a, b := Apart(64<<20, 1<<30); a != "64Mi" || b != "1Gi" {
		t.Errorf("got %s and %s", a, b)
	}
	if a, b := Apart(1<<30, 1<<30+1); a == b {
		t.Errorf("both are written %s", a)
	}
}
