package apiserver_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/belay-storage/belay/api"
)

func TestEveryKindHasARoute(t *testing.T) {
	handler := newRig(t).service.Handler()
	for _, kind := range api.Kinds() {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/v1/"+kind.Plural(), nil))
		if answer.Code != http.StatusOK {
			t.Errorf("%s: %d %s", kind, answer.Code, answer.Body)
		}
	}
}
