package kubelet

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestPresentsEachKindOfCredential(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `"%s, %d certificates"`, r.Header.Get("Authorization"), len(r.TLS.PeerCertificates))
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	tt.Must(t, err)
	dir := sandbox.Dir(t)
	write(t, dir+"/both.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	write(t, dir+"/token", "filed\n")
	write(t, dir+"/plugin", "#!/bin/sh\n"+`echo "{\"apiVersion\": \"client.authentication.k8s.io/v1beta1\", \"kind\": \"ExecCredential\", \"status\": {\"token\": \"$1$REST\"}}"`)

	for user, want := range map[string]string{
		"tokenFile: token": "Bearer filed, 0 certificates",
		"client-certificate: both.pem, client-key: both.pem":                                                                         ", 1 certificates",
		"exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: ./plugin, args: [prin], env: [{name: REST, value: ted}]}": "Bearer printed, 0 certificates",
	} {
		write(t, dir+"/config", kubeconfigOf(fmt.Sprintf("server: %q, certificate-authority: both.pem", server.URL), user))
		c, err := loadKubeconfig(dir + "/config")
		tt.Must(t, err)
		if got, err := get[string](t.Context(), c, "/", nil); got != want {
			t.Errorf("%s: the server saw %q (%v), want %q", user, got, err, want)
		}
	}
}

func TestBadKubeconfigIsRefusedWithoutQuotingIt(t *testing.T) {
	path := sandbox.Dir(t) + "/config"
	for text, reason := range map[string]string{
		"users: hunter2": "not a valid kubeconfig",
		"":               "leads to no server",
		kubeconfigOf(`server: "https://user:hunter2@a b"`, ""):                                        "not a URL",
		kubeconfigOf(`server: "https://127.0.0.1"`, "tokenFile: absent"):                              "no such file",
		kubeconfigOf(`server: "https://127.0.0.1"`, "client-certificate: config, client-key: config"): "PEM",
	} {
		write(t, path, text)
		_, err := loadKubeconfig(path)
		wantReason(t, text, err, reason)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error is %v", err)
		}
	}
}
