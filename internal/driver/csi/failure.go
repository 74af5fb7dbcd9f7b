package csi

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/driver"
)

const (
	longestText = 1024
	redacted    = "[secret]"
	// shortestLine keeps the braces of a JSON key file from counting as secrets.
	shortestLine = 8
)

var sensitiveOption = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|cred|auth`)

// failure turns a call's error into one that is safe to store and print.
// Drivers often quote their request, or the mount command that failed.
func failure(method string, err error, secrets driver.Secrets, mountOptions []string) error {
	if err == nil {
		return nil
	}
	answer := status.Convert(err)
	message := method + ": " + answer.Code().String()
	text := scrub(printable(answer.Message()), sensitive(secrets, mountOptions))
	if text = strings.TrimSpace(text); text != "" {
		message += ": " + bound(text)
	}
	code := driver.Failed
	switch answer.Code() {
	case codes.NotFound:
		code = driver.NotFound
	case codes.InvalidArgument, codes.OutOfRange, codes.AlreadyExists:
		code = driver.Rejected
	case codes.Unimplemented:
		code = driver.Unimplemented
	}
	return &driver.Error{Code: code, Message: message}
}

func rejected(method, why string) error {
	return &driver.Error{Code: driver.Rejected, Message: method + ": " + why}
}

// checkSecrets names the key that gRPC would refuse to send without saying which.
func checkSecrets(method string, secrets driver.Secrets) error {
	for key, value := range secrets {
		if !utf8.ValidString(value) {
			return rejected(method, fmt.Sprintf("the secret's key %q holds binary data, and CSI carries only text; encode it as the driver documents", key))
		}
	}
	return nil
}

// sensitive lists the values of a request that must not be shown.
func sensitive(secrets driver.Secrets, mountOptions []string) []string {
	var values []string
	for _, value := range secrets {
		values = append(values, value, strings.TrimSpace(value))
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= shortestLine {
				values = append(values, line)
			}
		}
	}
	for _, option := range mountOptions {
		// A comma may part two options or belong to a password, so both readings count.
		for rest, more := option, true; more; _, rest, more = strings.Cut(rest, ",") {
			key, value, _ := strings.Cut(rest, "=")
			first, _, _ := strings.Cut(value, ",")
			switch {
			case strings.Contains(key, ","):
			case sensitiveOption.MatchString(key):
				values = append(values, value, strings.Trim(first, `"'`))
			case key == "user" || key == "username":
				_, password, _ := strings.Cut(first, "%") // as CIFS reads it
				values = append(values, password)
			}
		}
	}
	return values
}

// spellings lists the ways in which a driver is likely to print a value.
func spellings(value string) []string {
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	asJSON, _ := json.Marshal(value) // a string always encodes
	return []string{
		value, inner(strconv.Quote(value)), inner(strconv.QuoteToASCII(value)), inner(string(asJSON)),
		url.QueryEscape(value), url.PathEscape(value), base64.RawStdEncoding.EncodeToString([]byte(value)),
	}
}

// scrub marks every occurrence before it replaces any, since replacing one value
// could leave the rest of another that overlaps it.
func scrub(text string, values []string) string {
	hidden := make([]bool, len(text))
	for _, value := range values {
		if value == "" {
			continue
		}
		for _, spelling := range spellings(value) {
			hide(hidden, text, printable(spelling))
		}
	}
	var out strings.Builder
	for i := range len(text) {
		switch {
		case !hidden[i]:
			out.WriteByte(text[i])
		case i == 0 || !hidden[i-1]:
			out.WriteString(redacted)
		}
	}
	return out.String()
}

func hide(hidden []bool, text, value string) {
	for start, marked := 0, 0; ; start++ {
		offset := strings.Index(text[start:], value)
		if offset < 0 {
			return
		}
		start += offset
		for marked = max(marked, start); marked < start+len(value); marked++ {
			hidden[marked] = true
		}
	}
}

// printable keeps a driver's text from forging log lines or steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// bound drops the middle of a long text, since the cause tends to come last.
func bound(text string) string {
	if len(text) <= longestText {
		return text
	}
	return strings.ToValidUTF8(text[:longestText/2]+" ... "+text[len(text)-longestText/2:], "")
}
