package apiserver_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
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
		{"POST", "/v1/apply?dryRun=1&dryRun=0", claim, http.StatusBadRequest, `"dryRun" is repeated`},
		{"POST", "/v1/apply", `{"claims":[{"name":"db","colour":1}]}`, http.StatusBadRequest,
			`claims[0]: the field "colour" is unknown; give an object with any of namespace, name, uid, manifest, created, deleted, labels, annotations, spec, status`},
		{"POST", "/v1/apply", `{"apiVersion":"v1"}`, http.StatusBadRequest, "any of drivers, classes"},
		{"POST", "/v1/apply", `{"Claims":[{"name":"a"},{"spec":{"size":"1Gi"}}]}`, http.StatusBadRequest, "Claims[1].spec.size: `\"1Gi\"` is not a whole number"},
		{"POST", "/v1/apply", `{"claims":[{"status":{"state":1}}]}`, http.StatusBadRequest, "status.state: `1` is not a string"},
		{"POST", "/v1/apply", `{"claims":[{"created":"today"}]}`, http.StatusBadRequest, "is not a time such as"},
		{"POST", "/v1/apply", `{"secrets":[{"values":{"key":"hunter2!"}}]}`, http.StatusBadRequest, "values.key: the value is not a string in base64"},
		{"POST", "/v1/apply", `{"volumes":[{"spec":{"mountOptions":"pass=hunter2"}}]}`, http.StatusBadRequest, "the value is not a list"},
		{"POST", "/v1/apply", "kind: Pod", http.StatusBadRequest, "/v1/manifests/apply"},
		{"POST", "/v1/apply", claim + claim, http.StatusBadRequest, "more follows"},
		{"POST", "/v1/apply", "", http.StatusBadRequest, "body is empty"},
		{"POST", "/v1/apply", `"` + strings.Repeat("a", 64<<20), http.StatusRequestEntityTooLarge, "larger than 64 MiB"},
		{"POST", "/v1/delete", ` [{"name":"db"}]`, http.StatusBadRequest, "is not an object with any of items"},
		{"POST", "/v1/wait/gone", `{"items":[{"kind":"pod","name":"db"}]}`, http.StatusBadRequest, `"pod" is not a kind of object; use one of driver, class`},
		{"POST", "/v1/manifests/apply", strings.Repeat("#", 4<<20+1), http.StatusRequestEntityTooLarge, "larger than 4 MiB"},
		{"POST", "/v1/manifests/apply", "", http.StatusBadRequest, "holds no manifest"},
		{"POST", "/v1/manifests/apply?file=a.yaml", "a: b\n\tc: d", http.StatusBadRequest, "a.yaml:2: not valid YAML"},
		{"POST", "/v1/manifests/apply?namespace=A", "", http.StatusBadRequest, `"A" is not a valid name`},
		{"POST", "/v1/manifests/delete", "apiVersion: v1\nkind: Service\nmetadata: {name: a}", http.StatusBadRequest, "it reads Pod"},
		{"POST", "/v1/nodes/drain", `{"name":"other"}`, http.StatusBadRequest, "takes no body; in its query it takes name"},
		{"POST", "/v1/nodes/drain?by=me", "", http.StatusBadRequest, `"by" is unknown; this route takes name`},
		{"POST", "/v1/volumes/accept?name=./disk", "", http.StatusBadRequest, "an absolute path"},
		{"POST", "/v1/volumes/accept?name=db", "", http.StatusNotFound, `no hostPath or local volume "db"`},
		{"GET", "/v1/apply", "", http.StatusMethodNotAllowed, `takes the method POST, not "GET"`},
		{"DELETE", "/v1/claims", "", http.StatusMethodNotAllowed, "takes the method GET"},
		{"GET", "/v2/claims", "", http.StatusNotFound, `no route "/v2/claims"; it has POST /v1/apply, GET /v1/attachments`},
		{"GET", "/v1/claims?watch=yes", "", http.StatusBadRequest, `watch is "yes"; write true or false`},
		{"GET", "/v1/claims?namespace=a/b", "", http.StatusBadRequest, "not a valid name"},
		{"GET", "/v1/claims?name=db", "", http.StatusNotFound, "does not exist"},
	} {
		answer := httptest.NewRecorder()
		r.service.Handler().ServeHTTP(answer, httptest.NewRequest(test.method, test.url, strings.NewReader(test.body)))
		var body struct{ Error api.Error }
		r.must(json.Unmarshal(answer.Body.Bytes(), &body))
		if text := body.Error.Error(); answer.Code != test.status || !strings.Contains(text, test.words) || strings.Contains(text, "hunter2") {
			t.Errorf("%s %s: %d %s", test.method, test.url, answer.Code, text)
		}
	}
	equal(t, r.revision(), 0)
}

// The server stops reading, and a client that took that for a lost connection
// would repeat the request for ever.
func TestClientHearsThatItsRequestIsTooLarge(t *testing.T) {
	r := newRig(t)
	huge := client.Manifest{Text: make([]byte, 16<<20)}
	r.inert(api.CodeInvalid, "larger than 4 MiB", func() error { return errOf(r.ApplyManifest(t.Context(), huge, client.ApplyOptions{})) })
}

func TestDirIsTheDefaultClassWhileNoOtherIs(t *testing.T) {
	r := newRig(t)
	for _, other := range []bool{false, true, false} {
		r.apply(api.Objects{Classes: []api.Class{{Meta: api.Meta{Name: "fast"}, Spec: api.ClassSpec{Driver: "fast.csi", Default: other}}}})
		equal(t, one(r, r.Classes(), "fast").Spec.Default, other)
		equal(t, one(r, r.Classes(), api.ClassDir).Spec.Default, !other)
		equal(t, one(r, r.Classes(), api.ClassDisk).Spec.Default, false)
	}
}
