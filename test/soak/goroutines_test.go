//go:build system

package soak

import (
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/belay-storage/belay/test/harness"
)

// goroutines counts those of a belay process as a debugger would, since the
// helper serves no metrics.
func goroutines(pid int) (int, error) {
	const dead = 6 // the runtime's _Gdead
	at, err := findGoroutines()
	if err != nil {
		return 0, err
	}
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	from := func(address uint64) io.Reader { return io.NewSectionReader(memory, int64(address), 1<<30) }
	var slice struct{ Array, Length uint64 }
	if err := binary.Read(from(at.all), binary.NativeEndian, &slice); err != nil {
		return 0, err
	}
	all := make([]uint64, slice.Length)
	err = binary.Read(from(slice.Array), binary.NativeEndian, all)
	live := 0
	for _, g := range all {
		var status uint32
		if err = errors.Join(err, binary.Read(from(g+at.status), binary.NativeEndian, &status)); status != dead {
			live++
		}
	}
	return live, err
}

// addresses are that of the runtime's list of goroutines, and of the status within each.
type addresses struct{ all, status uint64 }

var findGoroutines = sync.OnceValues(func() (at addresses, err error) {
	program, err := elf.Open(harness.Binary())
	if err != nil {
		return at, err
	}
	defer program.Close()
	symbols, symbolsErr := program.Symbols()
	debug, err := program.DWARF()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "runtime.allgs" })
	if i < 0 || err != nil || program.Type != elf.ET_EXEC {
		return at, errors.Join(errors.New("build belay with debugging information, and not as PIE"), symbolsErr, err)
	}
	for entries := debug.Reader(); ; {
		entry, err := entries.Next()
		if entry == nil {
			return at, errors.Join(errors.New("this Go's goroutines have no atomicstatus"), err)
		}
		if offset, ok := entry.Val(dwarf.AttrDataMemberLoc).(int64); ok && entry.Val(dwarf.AttrName) == "atomicstatus" {
			return addresses{symbols[i].Value, uint64(offset)}, nil
		}
	}
})
