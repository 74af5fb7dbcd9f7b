package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

func (a *app) checkCommand() *cobra.Command {
	var options client.CheckOptions
	cmd := &cobra.Command{
		Use:   "check NAME",
		Short: "Check the filesystem of a disk volume, or repair it",
		Long: `Check the filesystem of a disk volume, or repair it.

NAME is the name of a claim or a volume. Run this on the volume's node, while no workload has the
volume mounted. A workload that starts meanwhile waits. The exit status is 1 if the filesystem is
damaged, or if the volume has lost writes.

--repair first copies the image, if its pool has room. Files that have lost their names are put
in the volume's lost+found. It also clears the warning about lost writes, but cannot bring them back.`,
		Example: `  belay volume check db
  belay volume check db --repair`,
		SuggestFor: []string{"fsck", "repair"},
		Args:       takes(1, 1, "one NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkRef(a.ref(api.KindClaim, args[0])); err != nil {
				return err
			}
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			var result api.Check
			err := a.converge(ctx, 0, a.quiet, func(ctx context.Context, c *client.Client, _ func(api.Progress)) (err error) {
				result, err = c.CheckVolume(ctx, a.namespace, args[0], options)
				return err
			})
			if err != nil {
				return err
			}
			printErr := a.print(result, func() error { return a.printCheck(result, options) })
			return errors.Join(printErr, checkFailure(result, options))
		},
	}
	cmd.Flags().BoolVar(&options.Repair, "repair", false, "repair what is damaged")
	return cmd
}

func (a *app) printCheck(result api.Check, options client.CheckOptions) error {
	var lines []string
	if report := strings.TrimSpace(result.Report); report != "" && result.State != api.CheckSound {
		lines = strings.Split(strings.ReplaceAll(report, "\t", "  "), "\n")
	}
	switch {
	case result.Copy != "":
		lines = append(lines, "the image as it was is kept as "+result.Copy+"; remove that once you have verified the data")
	case options.Repair && (result.State == api.CheckRepaired || result.State == api.CheckDamaged):
		lines = append(lines, "the pool had no room for a copy of the image")
	}
	if result.LostWrites != "" {
		lines = append(lines, result.LostWrites)
	}
	verdict := string(result.State)
	if result.State == api.CheckRaw {
		verdict = "raw block, whose content belay cannot check"
	}
	var err error
	for _, line := range append(lines, "volume "+result.Volume+": "+verdict) {
		err = cmp.Or(err, a.line("%s", line))
	}
	return err
}

func checkFailure(result api.Check, options client.CheckOptions) error {
	repair := fmt.Sprintf("`belay volume check %s --repair`", result.Volume)
	switch {
	case result.State == api.CheckDamaged && options.Repair:
		return errors.New("the filesystem could not be repaired\nif there was no room for a copy, free some and repeat this; otherwise restore the volume from a backup")
	case result.State == api.CheckDamaged:
		return errors.New("the filesystem is damaged\nrun " + repair)
	case result.LostWrites != "" && !options.Repair:
		return errors.New("the volume has lost writes\nverify what was written last, then run " + repair + " to end this report")
	default:
		return nil
	}
}
