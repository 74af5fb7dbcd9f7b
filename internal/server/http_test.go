package server_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestBadRequestIsNamedAndChangesNothing(t *testing.T) {
	r := newRig(t)
	const claim = `{"claims":[{"name":"db"}]}`
	for _, test := range []struct {
		method, url, body string
		status            int
		words             string
	}{
		{"POST", "/v1/apply?dryrun=true", claim, http.StatusBadRequest, "takes dryRun"},
		{"POST", "/v1/apply?dryRun", claim, http.StatusBadRequest, "true or false"},
		{"POST", "/v1/apply?dryRun=true;", claim, http.StatusBadRequest, "query"},
		{"POST", "/v1/apply?manifest=here:a", claim, http.StatusBadRequest, "manifest"},
		{"POST", "/v1/apply", `{"claims":[{"name":"db","colour":1}]}`, http.StatusBadRequest, "colour"},
		{"POST", "/v1/apply", claim + claim, http.StatusBadRequest, "more follows"},
		{"POST", "/v1/apply", "", http.StatusBadRequest, "body"},
		{"POST", "/v1/apply", `"` + strings.Repeat("a", 64<<20), http.StatusBadRequest, "larger than 64 MiB"},
		{"GET", "/v1/apply", "", http.StatusBadRequest, "no route"},
		{"GET", "/v2/claims", "", http.StatusBadRequest, "no route"},
		{"GET", "/v1/claims?namespace=a/b", "", http.StatusBadRequest, "not a valid name"},
		{"GET", "/v1/claims?name=db", "", http.StatusNotFound, "does not exist"},
	} {
		answer := httptest.NewRecorder()
		r.service.Handler().ServeHTTP(answer, httptest.NewRequest(test.method, test.url, strings.NewReader(test.body)))
		if body := answer.Body.String(); answer.Code != test.status || !strings.HasPrefix(body, `{"error":`) || !strings.Contains(body, test.words) {
			t.Errorf("%s %s: %d %s", test.method, test.url, answer.Code, body)
		}
	}
	equal(t, r.revision(), 0)
}
