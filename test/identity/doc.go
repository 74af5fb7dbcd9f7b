// Package identity tests, on the built binary, that a claim gets its own data
// and no other, and that only the user's word for a volume destroys it.
package identity
