package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/tools/doctor"
)

func (a *app) mountsCommand() *cobra.Command {
	options := doctor.ListOptions{Path: "/"}
	cmd := &cobra.Command{
		Use:   "mounts [PATH]",
		Short: "Draw the mount tree, with propagation and owners",
		Long: `Draw the mount tree, with propagation and owners: the mount that holds PATH, and all beneath it.

shared:N sends and receives the mounts of peer group N, and slave:N only receives them. With
--pid, PATH is as that process sees it. It needs no belay root and no daemon.`,
		Example: `  belay mounts /var/lib/belay
  belay mounts --pid "$(pidof kubelet)" -o json`,
		Args: takes(0, 1, "at most one PATH"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("pid") && options.PID <= 0 {
				return errBadPID
			}
			if len(args) > 0 {
				options.Path = args[0]
			}
			if err := makeAbsolute(&options.Path); err != nil {
				return err
			}
			worker, err := doctor.Start()
			if err != nil {
				return err
			}
			defer worker.Close()
			items, err := worker.List(cmd.Context(), options)
			if err != nil {
				return err
			}
			return a.print(struct {
				Items []doctor.Item `json:"items"`
			}{append([]doctor.Item{}, items...)}, func() error { return a.drawMounts(items) })
		},
	}
	cmd.Flags().IntVar(&options.PID, "pid", 0, "show the table of the process `PID`")
	return cmd
}

func (a *app) drawMounts(items []doctor.Item) error {
	t := newTable("PATH", "SOURCE", "TYPE", "MODE", "PROPAGATION", "OWNER")
	for i, branch := range branches(items) {
		item := items[i]
		source, mode := item.Source, "rw"
		if item.Root != "/" {
			source += "[" + item.Root + "]"
		}
		if item.ReadOnly {
			mode = "ro"
		}
		if item.Deleted {
			mode += ",deleted"
		}
		if item.Hidden {
			mode += ",hidden"
		}
		groups := strings.NewReplacer("shared", fmt.Sprint("shared:", item.PeerGroup), "slave", fmt.Sprint("slave:", item.Master))
		t.add(branch+item.Path, source, item.Type, mode, groups.Replace(item.Propagation), item.Owner.String())
	}
	return t.flush(a.stdout)
}

// branches returns the lines to draw before each item. It works upward, since a
// line depends on the siblings that follow.
func branches(items []doctor.Item) []string {
	// A runaway stack is thousands deep.
	const deepest = 12
	lines := make([]string, len(items))
	var follows [deepest + 1]bool
	for i := len(items) - 1; i >= 0; i-- {
		depth := min(items[i].Depth, deepest)
		for level := 1; level <= depth; level++ {
			switch {
			case level < depth && follows[level]:
				lines[i] += "│ "
			case level < depth:
				lines[i] += "  "
			case follows[level]:
				lines[i] += "├─"
			default:
				lines[i] += "└─"
			}
		}
		clear(follows[depth:])
		follows[depth] = true
	}
	return lines
}
