// Package scrub keeps secrets out of what belay shows. Status, errors and the log
// all pass through Text, which knows a secret by the name in front of it. A
// driver's error first passes through Known, since a driver can quote a value alone.
package scrub

import (
	"log/slog"
	"regexp"
	"strings"
)

const (
	// hidden stands for a secret in a message, and masked for one in an object.
	hidden = "[secret]"
	masked = "***"

	telltale = `(?:pass|pwd|secret|token|key|cred|auth)`
	// lead is what stands in front of a secret: NAME=, JSON's "NAME":, or the
	// user=NAME% of CIFS.
	lead = telltale + `[\w.-]*(?:=|\\?"\s*:\s*)|\buser(?:name)?=[^\s,%]*%`
	// settingLead adds YAML's NAME: and spaces around the sign, which in a message are prose.
	settingLead = lead + `|` + telltale + `(?:[^=,]*=\s*|[\w.-]*'?:\s+)|\buser(?:name)?=[^,%]*%`
	// word runs to the next space, less the punctuation of the sentence.
	word = `\\"[^"]*"|"[^"]*"|'[^']*'|\S*[^\s:;,"')]`
)

var (
	secretName = regexp.MustCompile(`(?i)` + telltale)
	// reference is the name of a setting that only says where a secret is.
	reference = regexp.MustCompile(`(?i)(?:name|namespace|file|path)$`)
	// secretTail runs to the end of a setting, since a password may hold any separator.
	secretTail  = regexp.MustCompile(`(?is)(` + settingLead + `).*`)
	secretStart = regexp.MustCompile(`(?i)` + settingLead)
	secretWord  = regexp.MustCompile(`(?i)(` + lead + `)(?:` + word + `)`)
	urlPassword = regexp.MustCompile(`(://[^\s/:@]*:)(\S+)@`)
)

// Text hides what looks like a secret in a message.
func Text(text string) string {
	if strings.ContainsAny(text, `="`) {
		text = secretWord.ReplaceAllString(text, "${1}"+hidden)
	}
	if strings.Contains(text, "@") {
		text = urlPassword.ReplaceAllString(text, "${1}"+hidden+"@")
	}
	return text
}

// Attr is Text as the ReplaceAttr of a log's handler.
func Attr(_ []string, attr slog.Attr) slog.Attr {
	if kind := attr.Value.Kind(); kind != slog.KindString && kind != slog.KindAny {
		return attr
	}
	text := attr.Value.String()
	if clean := Text(text); clean != text {
		return slog.String(attr.Key, clean)
	}
	return attr
}

// MaskOptions overwrites the secrets among mount options.
func MaskOptions(options []string) {
	for i, option := range options {
		options[i] = mask(option)
	}
}

// MaskSettings overwrites the secrets among a class's parameters or a volume's attributes.
func MaskSettings(settings map[string]string) {
	for name, value := range settings {
		if isSecret(name, value) {
			settings[name] = masked
		} else {
			settings[name] = mask(value) // some drivers take mount options or a URL here
		}
	}
}

func mask(value string) string {
	return urlPassword.ReplaceAllString(secretTail.ReplaceAllString(value, "${1}"+masked), "${1}"+masked+"@")
}

func isSecret(name, value string) bool {
	return secretName.MatchString(name) && !reference.MatchString(name) && value != "" && value != "true" && value != "false"
}
