package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
)

const raceLog = "race-report"

// RaceDetector reports whether the tests were built with -race.
func RaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// raceSettings has every process in the sandbox write its data races to a file.
// Its exit status cannot tell of them, since many are killed. It also spares
// each command the second for which the detector would sleep at exit.
func raceSettings(dir string) string {
	return "GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(dir, raceLog)
}

// reportedRaces returns the detector's reports, if there are any.
func reportedRaces(dir string) error {
	files, all := filepath.Glob(filepath.Join(dir, raceLog+".*"))
	for _, file := range files {
		report, err := os.ReadFile(file)
		all = errors.Join(all, err, errors.New(string(report)))
	}
	return all
}
