package csi

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/scrub"
)

const longestText = 1024

// failure turns a call's error into one that is safe to store and print.
// Drivers often quote their request, or the mount command that failed.
func failure(method string, err error, secrets model.Secrets, mountOptions []string, settings ...map[string]string) error {
	if err == nil {
		return nil
	}
	answer := status.Convert(err)
	message := method + ": " + answer.Code().String()
	values := scrub.Values(secrets, mountOptions, settings...)
	if quoting, ok := errors.AsType[*quotingError](err); ok {
		values = append(values, quoting.values...)
	}
	text := scrub.Known(scrub.Printable(answer.Message()), values)
	text = strings.TrimSpace(text)
	if text != "" {
		message += ": " + shorten(text)
	}
	code := driver.Failed
	switch answer.Code() {
	case codes.NotFound:
		code = driver.NotFound
	case codes.InvalidArgument, codes.OutOfRange, codes.AlreadyExists:
		code = driver.Rejected
	case codes.ResourceExhausted:
		code = driver.Exhausted
	case codes.Unimplemented:
		code = driver.Unimplemented
	}
	return &driver.Error{Code: code, Message: message}
}

func rejected(method, why string) error {
	return &driver.Error{Code: driver.Rejected, Message: method + ": " + why}
}

// checkSecrets names the key that gRPC would refuse to send without saying which.
func checkSecrets(method string, secrets model.Secrets) error {
	for key, value := range secrets {
		if !utf8.ValidString(value) {
			return rejected(method, fmt.Sprintf("the secret's key %q holds binary data, and CSI carries only text; encode it as the driver documents", key))
		}
	}
	return nil
}

// shorten drops the middle of a long text, since the cause tends to come last.
func shorten(text string) string {
	if len(text) <= longestText {
		return text
	}
	return strings.ToValidUTF8(text[:longestText/2]+" ... "+text[len(text)-longestText/2:], "")
}

// markRefusal marks a teardown's failure if the driver's answer has one of the
// codes that drivers give to an unmount that went wrong.
func markRefusal(answer, failed error) error {
	switch status.Code(answer) {
	case codes.Unknown, codes.Internal, codes.FailedPrecondition, codes.InvalidArgument:
		return driver.Refusal{Err: failed}
	default:
		return failed
	}
}
