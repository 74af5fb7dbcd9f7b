// Writer makes three commits of two records each, and prints a dot after each.
package main

import (
	"log"
	"os"

	"github.com/belay-storage/belay/internal/agent/journal"
)

func main() {
	j, _, err := journal.Open(os.Args[1], false)
	for n := byte(1); n <= 3 && err == nil; n++ {
		err = j.Write(map[string][]byte{"a": {n}, "b": {n}})
		if err == nil {
			_, err = os.Stdout.WriteString(".")
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}
