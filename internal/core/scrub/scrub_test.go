package scrub

import (
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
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

func TestSettingsAndMessagesHideTheSameSecrets(t *testing.T) {
	for _, setting := range []string{
		"host=h password=hunter2 port=1", "AccountName=a;AccountKey=hunter2;x=y", "https://h/x?a=1&token=hunter2&b=2",
		`{"password": "hunter2", "a": 1}`, "user: u\npassword: hunter2\nport: 1", "smb://u:a/hunter2@h/x", "ro,user=bob%hunter2,uid=1",
	} {
		settings := map[string]string{"config": setting}
		known := Values(nil, nil, settings)
		stored, err := json.Marshal(map[string]map[string]string{"parameters": settings})
		if err != nil || !slices.Equal(Stored(stored), known) {
			t.Errorf("%s is found to hold %q, want %q (%v)", stored, Stored(stored), known, err)
		}
		MaskSettings(settings)
		for _, shown := range []string{settings["config"], Known("a/hunter2 is wrong", known)} {
			if strings.Contains(shown, "hunter2") {
				t.Errorf("%q is shown as %q", setting, shown)
			}
		}
	}
	plain := map[string]string{"server": "https://auth.example.com:8443/x", "keyFile": "/etc/key"}
	if known := Values(nil, []string{"ro,vers=4"}, plain); len(known) > 0 {
		t.Errorf("%q are taken for secrets", known)
	}
}
