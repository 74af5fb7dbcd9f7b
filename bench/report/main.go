// Command report turns the samples of bench/peers into a table, and with -docs
// into the figures of docs/speed.md. It also reads the docs/bench.json that it wrote:
//
//	go run ./bench/report -docs docs/bench.json
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// What stands between these lines of speed.md is replaced.
const (
	beginMark = "<!-- bench/run --docs writes from here -->\n"
	endMark   = "<!-- to here -->\n"
)

// results is one run. The name of a series ends in its unit.
type results struct {
	About   []string          `json:"about"`
	Samples map[string]series `json:"samples"`
}

func main() {
	docs := flag.Bool("docs", false, "write docs/bench.json, docs/bench.svg and the figures in docs/speed.md")
	flag.Parse()
	if err := run(flag.Arg(0), *docs); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func run(path string, docs bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	r, err := read(file)
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	fmt.Print(r.markdown())
	if docs {
		return r.publish("docs")
	}
	return nil
}

// read merges a stream of results, since each benchmark adds its own.
func read(from io.Reader) (results, error) {
	all := results{Samples: map[string]series{}}
	for stream := json.NewDecoder(from); stream.More(); {
		var part results
		if err := stream.Decode(&part); err != nil {
			return all, err
		}
		all.About = append(all.About, part.About...)
		for name, values := range part.Samples {
			all.Samples[name] = append(all.Samples[name], values...)
		}
	}
	return all, nil
}

func (r results) publish(dir string) error {
	for _, name := range wanted() {
		if len(r.Samples[name]) == 0 {
			return fmt.Errorf("%s was not measured, so %s is unchanged; see why its benchmark was skipped", name, dir)
		}
	}
	page := filepath.Join(dir, "speed.md")
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q; put them where the figures belong", page, beginMark, endMark)
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	figures := "\n![The times of the table below, on a logarithmic scale](bench.svg)\n\n" + r.markdown() + "\n"
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "bench.json"), []byte(strings.ReplaceAll(string(data), "],", "],\n")+"\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "bench.svg"), []byte(r.chart()), 0o644),
		os.WriteFile(page, []byte(before+beginMark+figures+endMark+after), 0o644))
}
