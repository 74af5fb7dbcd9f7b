// Package spelling says how near a word is to another, for "did you mean".
package spelling

// Distance counts the insertions, deletions, replacements and swaps from a to b.
func Distance(a, b string) int {
	var older, old []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = old[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(older[j-2], old[j], row[j-1])
			default:
				row[j] = 1 + min(old[j-1], old[j], row[j-1])
			}
		}
		older, old = old, row
	}
	return old[len(b)]
}
