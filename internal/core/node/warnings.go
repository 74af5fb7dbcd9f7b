package node

import (
	"slices"

	"github.com/belay-storage/belay/internal/core/node/plan"
)

// setProblems keeps a volume's problems, and logs those that are new.
func (n *Node) setProblems(v *volume, problems []string) {
	for _, problem := range problems {
		if !slices.Contains(v.problems, problem) {
			n.config.Log.Warn(problem)
		}
	}
	v.problems = problems
}

// Warnings says what is wrong with the node as a whole.
func (n *Node) Warnings() []string {
	warnings := slices.Clone(n.recoveryWarnings)
	if state, reason := n.storeState(); state != plan.Current {
		warnings = append(warnings, reason)
	}
	if err := n.nodeWork.Failure(workList, workList); err != nil {
		warnings = append(warnings, "the data in this node's pool cannot be listed: "+err.Error())
	}
	var problems []string
	for _, v := range n.volumes {
		problems = append(problems, v.problems...)
	}
	slices.Sort(problems)
	return append(warnings, problems...)
}
