package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/daemon/connect"
	"github.com/belay-storage/belay/internal/tools/finding"
)

// localVolume is a volume of a container engine's own driver.
type localVolume struct{ engine, name, path string }

// checkShadows finds the local volumes that containers get in place of claims, or of retained data.
func checkShadows(ctx context.Context, e *exam) {
	lacks := func(name string) bool {
		path := filepath.Join(e.Root, name)
		_, err := bounded("find "+path, answerTimeout, func() (fs.FileInfo, error) { return os.Lstat(path) })
		return errors.Is(err, fs.ErrNotExist)
	}
	if e.Root == "" || lacks(layout.Identity) {
		return
	}
	locals := e.localVolumes()
	if len(locals) == 0 {
		return
	}
	claims, err := bounded("claims "+e.Root, 2*answerTimeout, func() (names map[string]string, err error) {
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		err = connect.Read(ctx, e.Root, func(ctx context.Context, c *client.Client) (err error) {
			names, err = engineNames(ctx, c)
			return err
		})
		return names, err
	})
	if err != nil {
		e.skip("local volumes were not compared with the claims of %s: %v", e.Root, err)
		return
	}
	// Where the plugin has never run, the two may merely have the same name.
	severity := finding.Error
	if lacks(layout.Docker) {
		severity = finding.Warning
	}
	for _, local := range locals {
		if what := claims[local.name]; what != "" {
			e.report(finding.Finding{
				Code: "volume-shadowed", Severity: severity, Path: local.path,
				Message: fmt.Sprintf("%s has a local volume %s, so its containers get this directory in place of belay's %s %[2]s", local.engine, local.name, what),
				Fix: fmt.Sprintf("remove those containers, and copy what they wrote here; then, with `belay serve --docker` running, "+
					"`%s volume rm %s` and `%[1]s volume create --driver belay %[2]s`", local.engine, local.name),
			})
		}
	}
}

// engineNames says what belay has under each name that an engine could ask it for.
func engineNames(ctx context.Context, c *client.Client) (map[string]string, error) {
	volumes, err := c.Volumes().List(ctx, client.Query{})
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	for _, volume := range volumes.Items {
		if last := volume.Status.Claim; volume.Status.State == api.StateRetained && last.Namespace == api.DefaultNamespace {
			names[last.Name] = "retained data of claim"
		}
	}
	claims, err := c.Claims().List(ctx, client.Query{Namespace: api.DefaultNamespace})
	for _, claim := range claims.Items {
		names[claim.Name] = "claim"
	}
	return names, err
}

// localVolumes reads the engines' directories, since an engine may be stopped or stuck.
func (e *exam) localVolumes() (found []localVolume) {
	homes, err := bounded("engines", answerTimeout, func() (map[string]string, error) { return e.engineHomes(), nil })
	if err != nil {
		e.skip("the settings of Docker and Podman were not read: %v", err)
	}
	for home, engine := range homes {
		dir := filepath.Join(home, "volumes")
		if !e.touches(dir) && !e.touches(e.Root) {
			continue
		}
		volumes, err := bounded("volumes "+dir, answerTimeout, func() (volumes []localVolume, err error) {
			entries, err := os.ReadDir(dir)
			for _, entry := range entries {
				// Not a stat of _data, on which a local volume's NFS export may be mounted.
				inside, _ := os.ReadDir(filepath.Join(dir, entry.Name()))
				if slices.ContainsFunc(inside, func(e fs.DirEntry) bool { return e.Name() == "_data" }) {
					volumes = append(volumes, localVolume{engine, entry.Name(), filepath.Join(dir, entry.Name(), "_data")})
				}
			}
			return volumes, err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			e.skip("the local volumes of %s were not checked: %v", engine, err)
		}
		found = append(found, volumes...)
	}
	return found
}

var graphRoot = regexp.MustCompile(`(?m)^\s*graphroot\s*=\s*"([^"]+)"`)

// engineHomes maps each directory in which an engine keeps its data to its command.
func (e *exam) engineHomes() map[string]string {
	homes := map[string]string{dockerHome(nil): "docker"}
	for _, ns := range e.scan.Namespaces {
		for _, process := range ns.Processes {
			if process.Command == "dockerd" {
				line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", process.PID))
				homes[dockerHome(strings.Split(string(line), "\x00"))] = "docker"
			}
		}
	}
	for _, file := range []string{os.Getenv("CONTAINERS_STORAGE_CONF"), "/etc/containers/storage.conf", "/usr/share/containers/storage.conf"} {
		settings, _ := os.ReadFile(file)
		if match := graphRoot.FindSubmatch(settings); match != nil {
			homes[filepath.Clean(string(match[1]))] = "podman"
			return homes
		}
	}
	homes["/var/lib/containers/storage"] = "podman"
	return homes
}

// dockerHome is the data root of a dockerd with these arguments.
func dockerHome(args []string) string {
	flag := func(name, otherwise string) string {
		for i, arg := range args {
			if value, ok := strings.CutPrefix(arg, name+"="); ok {
				return value
			}
			if arg == name && i+1 < len(args) {
				return args[i+1]
			}
		}
		return otherwise
	}
	settings := struct {
		DataRoot string `json:"data-root"`
	}{"/var/lib/docker"}
	if data, err := os.ReadFile(flag("--config-file", "/etc/docker/daemon.json")); err == nil {
		_ = json.Unmarshal(data, &settings) // dockerd does not start on a bad one
	}
	return filepath.Clean(flag("--data-root", settings.DataRoot))
}
