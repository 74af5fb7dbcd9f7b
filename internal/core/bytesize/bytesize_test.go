package bytesize

import (
	"math"
	"testing"
)

func TestSizesAreWrittenAsPeopleWriteThem(t *testing.T) {
	for size, want := range map[int64]string{
		0: "0", 512: "512", 4096: "4Ki", 5000: "5k", 4097: "4Ki", 64 << 20: "64Mi", 1536 << 20: "1536Mi", 10e9: "10G", 100e6: "100M",
		97660 << 10: "95.4Mi", 20<<30 + 512<<20: "20.5Gi", 1<<30 + 12345678: "1.01Gi", 300<<20 + 4096: "300Mi", math.MaxInt64: "8Ei",
	} {
		if got := Format(size); got != want {
			t.Errorf("%d is written %s, not %s", size, got, want)
		}
	}
}
