package kubelet

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/yaml"
)

const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount"

// server and credentials are the cluster and the user of a kubeconfig.
type server struct {
	Server     string
	CA         string `json:"certificate-authority"`
	CAData     []byte `json:"certificate-authority-data"`
	ServerName string `json:"tls-server-name"`
	Insecure   bool   `json:"insecure-skip-tls-verify"`
	Proxy      string `json:"proxy-url"`
}

type credentials struct {
	Token, TokenFile string
	Cert             string `json:"client-certificate"`
	CertData         []byte `json:"client-certificate-data"`
	Key              string `json:"client-key"`
	KeyData          []byte `json:"client-key-data"`
	Exec             *execPlugin
}

type execPlugin struct {
	APIVersion, Command string
	Args                []string
	Env                 []struct{ Name, Value string }
}

// connect prefers the credentials that are surest to be of this node's cluster.
func connect(ctx context.Context, kubeconfig string, k Kubelet) (*client, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if _, err := os.Stat(serviceAccount + "/token"); kubeconfig == "" && host != "" && err == nil {
		return newClient(ctx, serviceAccount,
			server{Server: "https://" + net.JoinHostPort(host, port), CA: "ca.crt"}, credentials{TokenFile: "token"})
	}
	fromEnv, _, _ := strings.Cut(os.Getenv("KUBECONFIG"), ":")
	kubeconfig = cmp.Or(kubeconfig, k.ownKubeconfig(), fromEnv)
	if kubeconfig == "" {
		return nil, errors.New("found no kubeconfig")
	}
	c, err := loadKubeconfig(ctx, kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return c, nil
}

func loadKubeconfig(ctx context.Context, path string) (*client, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	type entry struct {
		Name    string
		Cluster server
		User    credentials
		Context struct{ Cluster, User string }
	}
	var config struct {
		Current                   string `json:"current-context"`
		Clusters, Users, Contexts []entry
	}
	if yaml.Unmarshal(text, &config) != nil {
		return nil, errors.New("it is not a valid kubeconfig") // the parser's error may quote a token
	}
	named := func(entries []entry, name string) entry {
		for _, e := range entries {
			if e.Name == name {
				return e
			}
		}
		return entry{}
	}
	current := named(config.Contexts, config.Current).Context
	cluster := named(config.Clusters, current.Cluster).Cluster
	if cluster.Server == "" {
		return nil, fmt.Errorf("its current context %q leads to no server", config.Current)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return newClient(ctx, dir, cluster, named(config.Users, current.User).User)
}

// newClient looks for the files that s and user name in dir.
func newClient(ctx context.Context, dir string, s server, user credentials) (*client, error) {
	var failures []error
	load := func(data []byte, path string) []byte {
		if len(data) > 0 || path == "" {
			return data
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		data, err := os.ReadFile(path)
		failures = append(failures, err)
		return data
	}
	if user.Exec != nil {
		failures = append(failures, user.Exec.run(ctx, dir, &user))
	}
	ca, cert, key := load(s.CAData, s.CA), load(user.CertData, user.Cert), load(user.KeyData, user.Key)
	token := strings.TrimSpace(string(load([]byte(user.Token), user.TokenFile)))
	if err := cmp.Or(failures...); err != nil {
		return nil, err
	}

	config := &tls.Config{ServerName: s.ServerName, InsecureSkipVerify: s.Insecure}
	if len(ca) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, errors.New("its certificate authority holds no certificate")
		}
	}
	if len(cert) > 0 {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	transport := &http.Transport{TLSClientConfig: config, Proxy: http.ProxyFromEnvironment}
	if s.Proxy != "" {
		proxy, err := url.Parse(s.Proxy)
		if err != nil {
			return nil, errors.New("its proxy-url is not a URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	base, err := url.Parse(s.Server)
	if err != nil || base.Host == "" {
		return nil, errors.New("its server is not a URL")
	}
	if base.Scheme != "https" {
		token = "" // as kubectl does
	}
	return &client{base: base, token: token, http: &http.Client{
		Transport: transport, Timeout: requestBound,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// run fills in the credentials that the plugin prints, as on EKS and GKE nodes.
func (p *execPlugin) run(ctx context.Context, dir string, user *credentials) error {
	ctx, cancel := context.WithTimeout(ctx, requestBound)
	defer cancel()
	command := p.Command
	if strings.Contains(command, "/") && !filepath.IsAbs(command) {
		command = filepath.Join(dir, command)
	}
	cmd := exec.CommandContext(ctx, command, p.Args...)
	cmd.WaitDelay = time.Second
	cmd.Env = append(os.Environ(),
		fmt.Sprintf(`KUBERNETES_EXEC_INFO={"apiVersion":%q,"kind":"ExecCredential","spec":{"interactive":false}}`, p.APIVersion))
	for _, v := range p.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("its credential plugin %s: %w", p.Command, err)
	}
	var answer struct {
		Status struct{ Token, ClientCertificateData, ClientKeyData string }
	}
	if json.Unmarshal(out, &answer) != nil {
		return fmt.Errorf("its credential plugin %s printed no ExecCredential", p.Command)
	}
	user.Token = answer.Status.Token
	user.CertData, user.KeyData = []byte(answer.Status.ClientCertificateData), []byte(answer.Status.ClientKeyData)
	return nil
}
