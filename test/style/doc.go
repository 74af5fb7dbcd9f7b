// Package style checks the rules of the code that no linter knows.
package style
