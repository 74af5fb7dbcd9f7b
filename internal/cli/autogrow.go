package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
)

// addGrowFlags adds the flags that set a claim's annotations about growing by itself.
func addGrowFlags(cmd *cobra.Command, annotations map[string]string) {
	add := func(name, usage string) {
		cmd.Flags().Func(strings.TrimPrefix(name, "belay/"), usage, func(text string) error {
			annotations[name] = text
			return annotation.Check(api.KindClaim, name, text)
		})
	}
	add(annotation.GrowLimit.Name, "have belay serve grow the volume before it is full, up to this `SIZE`")
	add(annotation.GrowAt.Name, "with --grow-limit, grow once this `PERCENT` of its bytes or inodes is used (default 80%)")
}
