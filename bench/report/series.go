package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
)

type series []float64

// quantile interpolates between the two nearest samples.
func (s series) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	whole, part := math.Modf(q * float64(len(s)-1))
	below := int(whole)
	return sorted[below] + part*(sorted[min(below+1, len(s)-1)]-sorted[below])
}

func (s series) median() float64 { return s.quantile(0.5) }

func (s series) resample(random *rand.Rand) series {
	drawn := make(series, len(s))
	for i := range drawn {
		drawn[i] = s[random.IntN(len(s))]
	}
	return drawn
}

// ratio is that of the medians, with its 95% bootstrap interval. The seed is
// fixed, so that the same samples give the same page.
func ratio(over, under series) (value, low, high float64) {
	random, ratios := rand.New(rand.NewPCG(1, 1)), make(series, 2000)
	for i := range ratios {
		ratios[i] = over.resample(random).median() / under.resample(random).median()
	}
	return over.median() / under.median(), ratios.quantile(0.025), ratios.quantile(0.975)
}

// figure has three significant digits, and no exponent.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// spread is the median, and the quartiles if there are several samples.
func (s series) spread(unit string) string {
	text := figure(s.median()) + unit
	if len(s) > 1 {
		text += " (" + figure(s.quantile(0.25)) + "–" + figure(s.quantile(0.75)) + ")"
	}
	return text
}
