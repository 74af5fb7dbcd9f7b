package scrub

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
)

func TestTextHidesWhatFollowsASecretsName(t *testing.T) {
	for text, want := range map[string]string{
		"option password=a,b: invalid":    "option password=[secret]: invalid",
		`-o ro,SecretKey="a b" failed`:    "-o ro,SecretKey=[secret] failed",
		`option "user=bob%pw" is wrong`:   `option "user=bob%[secret]" is wrong`,
		"get https://bob:p@w@host/path":   "get https://bob:[secret]@host/path",
		"password=[secret] stays":         "password=[secret] stays",
		`secret db has no key "a"; b=c@d`: `secret db has no key "a"; b=c@d`,
	} {
		if got := Text(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestLogHidesSecretsInMessagesAndErrors(t *testing.T) {
	var out strings.Builder
	log := slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{ReplaceAttr: Attr}))
	log.With("option", "pwd=hunter2").Warn("token=hunter2", "error", errors.New("bad password=hunter2"), "count", 3)
	if got := out.String(); strings.Contains(got, "hunter2") || !strings.Contains(got, `"error":"bad password=[secret]","count":3`) {
		t.Error(got)
	}
}
