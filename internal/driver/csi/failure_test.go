package csi

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/core/model"
)

func TestFailureHidesSecretsHoweverTheyAreSpelled(t *testing.T) {
	secrets := model.Secrets{"a": "abcdef", "b": "defghi", "empty": "", "odd": "p@ss <w>", "file": "{\n first-long-line\n}\n"}
	options := []string{"ro,Password=one,two", "username=bob%builder", `secret="quoted",vers=3`}
	for text, want := range map[string]string{
		"overlap abcdefghi.":        "overlap [secret].",
		"url p%40ss+%3Cw%3E":        "url [secret]",
		`json p@ss \u003cw\u003e`:   "json [secret]",
		"base64 YWJjZGVm":           "base64 [secret]",
		"bad line first-long-line}": "bad line [secret]}",
		"-o ro,Password=one,two":    "-o ro,Password=[secret]",
		"bob%builder quoted vers=3": "bob%[secret] [secret] vers=3",
		"a\x1b[2J\r\nb\u202e":       "a [2J  b",
	} {
		if got := failure("M", status.Error(codes.Internal, text), secrets, options).Error(); got != "M: Internal: "+want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func FuzzFailureIsShortPrintableAndSecretFree(f *testing.F) {
	f.Add("mount failed: ", "hunter2", "\n")
	f.Add(strings.Repeat("é", longestText/4-2), "cut in half", strings.Repeat("\xff", 4*longestText))
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		// The marks tell the secret from the same letters elsewhere in the message.
		secret = "⟦" + strings.ToValidUTF8(secret, "") + "⟧"
		text := failure("M", status.Error(codes.Internal, before+secret+after), model.Secrets{"key": secret}, []string{before}).Error()
		if strings.Count(text, "⟦") > strings.Count(before+after, "⟦") || len(text) > longestText+32 ||
			!utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			t.Errorf("%q", text)
		}
	})
}
