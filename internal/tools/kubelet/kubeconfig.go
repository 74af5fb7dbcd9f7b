package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// connect prefers the credentials that are surest to be of this node's cluster.
func connect(kubeconfig string, k Kubelet) (*client, error) {
	if kubeconfig == "" {
		if config, err := rest.InClusterConfig(); err == nil {
			return newClient(config)
		}
	}
	fromEnv, _, _ := strings.Cut(os.Getenv(clientcmd.RecommendedConfigPathEnvVar), ":")
	kubeconfig = cmp.Or(kubeconfig, k.ownKubeconfig(), fromEnv)
	if kubeconfig == "" {
		return nil, errors.New("found no kubeconfig")
	}
	c, err := loadKubeconfig(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return c, nil
}

// loadKubeconfig reads that one file. It avoids clientcmd's usual loader, which falls
// back to other credentials, and so perhaps to another cluster.
func loadKubeconfig(path string) (*client, error) {
	file, err := clientcmd.LoadFromFile(path)
	if _, unreadable := errors.AsType[*os.PathError](err); unreadable {
		return nil, err
	} else if err != nil {
		return nil, errors.New("it is not a valid kubeconfig") // The parser's error may quote a token.
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("its current context %q leads to no server", file.CurrentContext)
	} else if err != nil {
		return nil, err
	}
	return newClient(config)
}

func newClient(config *rest.Config) (*client, error) {
	config.UserAgent = doctorName
	if config.ExecProvider != nil {
		config.ExecProvider.StdinUnavailable = true
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, errors.New("its server is not a URL") // The error would quote any password in it.
	}
	// Given only the names of certificate files, client-go would reload them in the
	// background for ever, and report a bad one only in its log.
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	config.CertFile, config.KeyFile, config.CAFile = "", "", ""
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &client{base: base, http: &http.Client{
		Transport: transport, Timeout: requestTimeout,
		// The transport would present the credentials to whatever server a redirect named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}
