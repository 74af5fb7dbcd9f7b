package bytesize

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

// units is in the order that Exact prefers.
var units = []struct {
	suffix string
	bytes  int64
}{
	{"Ei", 1 << 60}, {"E", 1e18}, {"Pi", 1 << 50}, {"P", 1e15}, {"Ti", 1 << 40}, {"T", 1e12},
	{"Gi", 1 << 30}, {"G", 1e9}, {"Mi", 1 << 20}, {"M", 1e6}, {"Ki", 1 << 10}, {"k", 1e3}, {"", 1},
}

// Parse reads a Kubernetes quantity, such as 10Gi or 500M, as bytes, rounded
// up. Unlike resource.Quantity it refuses a size that does not fit, and takes
// no time over a huge exponent.
func Parse(s string) (int64, error) {
	unsigned := strings.TrimPrefix(s, "+")
	suffix := strings.TrimLeft(unsigned, "0123456789.")
	number, scale := unsigned[:len(unsigned)-len(suffix)], scaleOf(suffix)
	size, ok := new(big.Rat), false
	if scale != nil && len(number) <= 64 {
		size, ok = size.SetString(number)
	}
	if !ok {
		return 0, fmt.Errorf("%.64q is not a size; write one such as 512Mi, 10Gi or 10G, with no space and no B", s)
	}
	size.Mul(size, scale)
	bytes, rest := new(big.Int).QuoRem(size.Num(), size.Denom(), new(big.Int))
	bytes.Add(bytes, big.NewInt(int64(rest.Sign())))
	switch {
	case !bytes.IsInt64():
		return 0, fmt.Errorf("%.64q is too large; a size must be less than 8Ei", s)
	// kubectl prints 1.2Gi in thousandths of a byte, but a small number of those is a mistyped
	// M.
	case suffix == "m" && bytes.Int64() < 1<<10:
		return 0, fmt.Errorf("%.64q is in thousandths of a byte; write %sMi or %[2]sM", s, number)
	}
	return bytes.Int64(), nil
}

func scaleOf(suffix string) *big.Rat {
	for _, unit := range units {
		if suffix == unit.suffix {
			return big.NewRat(unit.bytes, 1)
		}
	}
	if suffix == "m" {
		return big.NewRat(1, 1000)
	}
	if _, err := strconv.ParseInt(suffix[1:], 10, 8); err != nil || suffix[0] != 'e' && suffix[0] != 'E' {
		return nil
	}
	scale, _ := new(big.Rat).SetString("1" + suffix)
	return scale
}

// Exact writes a size in the largest unit that divides it, for text that is read back.
func Exact(size int64) string {
	for _, unit := range units {
		if size != 0 && size%unit.bytes == 0 {
			return strconv.FormatInt(size/unit.bytes, 10) + unit.suffix
		}
	}
	return "0"
}
