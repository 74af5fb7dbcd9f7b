package gc

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	agePattern   = regexp.MustCompile(`^(?:(\d+(?:\.\d+)?)([dw]))?(\d.*)?$`)
	spacePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)(?:(%)|([kKMGTP])(i?)B?|B?)$`)
)

const binaryPrefixes = "KMGTP"

// ParseAge reads a Go duration that may start with days or weeks, as in "1d12h".
func ParseAge(text string) (time.Duration, error) {
	bad := errors.New("give a length of time with its unit, such as 90s, 30m, 12h, 7d or 2w")
	parts := agePattern.FindStringSubmatch(text)
	if parts == nil || text == "" {
		return 0, bad
	}
	days, _ := strconv.ParseFloat(parts[1], 64) // zero if it is empty, infinite if it is huge
	if parts[2] == "w" {
		days *= 7
	}
	var rest time.Duration
	if parts[3] != "" {
		var err error
		rest, err = time.ParseDuration(parts[3])
		if err != nil {
			return 0, bad
		}
	}
	long := days * 24 * float64(time.Hour)
	if long+float64(rest) >= math.MaxInt64 {
		return 0, errors.New("give less than 292 years")
	}
	return time.Duration(long) + rest, nil
}

// ParseSpace reads a percentage, or a size such as "50Gi" or "50G".
func ParseSpace(text string) (Space, error) {
	bad := errors.New("give a percentage up to 100% or a size, more than zero, such as 10% or 50Gi")
	parts := spacePattern.FindStringSubmatch(text)
	if parts == nil {
		return Space{}, bad
	}
	amount, _ := strconv.ParseFloat(parts[1], 64) // infinite if it is huge
	if parts[2] == "%" {
		if amount == 0 || amount > 100 {
			return Space{}, bad
		}
		return Space{Percent: amount}, nil
	}
	if prefix := strings.ToUpper(parts[3]); prefix != "" {
		base := 1000.0
		if parts[4] == "i" {
			base = 1024
		}
		amount *= math.Pow(base, float64(strings.Index(binaryPrefixes, prefix)+1))
	}
	if amount < 1 || amount >= math.MaxInt64 {
		return Space{}, bad
	}
	return Space{Bytes: int64(amount)}, nil
}
