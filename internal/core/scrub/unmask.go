package scrub

import (
	"maps"
	"slices"
	"strings"
)

// Masked stands for a secret in an object that is shown.
const Masked = masked

// UnmaskSettings undoes MaskSettings, from the settings that were masked. It returns
// the name of a setting that is masked and that stored does not explain, or "".
func UnmaskSettings(settings, stored map[string]string) string {
	shown, guessed := maps.Clone(stored), map[string]string{}
	for name, value := range settings {
		guessed[name] = guess(value)
	}
	MaskSettings(shown)
	MaskSettings(guessed)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		switch value := settings[name]; {
		case !strings.Contains(value, masked):
		case shown[name] == value:
			settings[name] = stored[name]
		case guessed[name] == value:
			return name
		}
	}
	return ""
}

// UnmaskOptions undoes MaskOptions in the same way. It returns the index of an
// option that stored does not explain, or -1.
func UnmaskOptions(options, stored []string) int {
	shown := slices.Clone(stored)
	MaskOptions(shown)
	for i, option := range options {
		switch at := slices.Index(shown, option); {
		case !strings.Contains(option, masked):
		case at >= 0:
			options[i], shown[at] = stored[at], ""
		case mask(guess(option)) == option:
			return i
		}
	}
	return -1
}

// guess puts a word in place of the stars. They are a mask if masking brings them back.
func guess(value string) string { return strings.ReplaceAll(value, masked, "x") }
