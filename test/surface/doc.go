// Package surface holds what the public packages export against the lists in
// testdata, so that nothing is removed, changed or promised unnoticed.
package surface
