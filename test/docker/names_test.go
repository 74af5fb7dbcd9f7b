//go:build system

package docker

import "testing"

// wantNamed gives a container a workload's path, and wants each refusal to name the container.
func (e *engine) wantNamed(remove string) {
	const workload = `{apiVersion: v1, kind: Pod, metadata: {name: named}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: named}}]}}`
	e.OK("volume", "create", "named")
	e.Apply(workload)
	e.Write("plain/file", "")
	e.do("run -d --name shop_db_1 -v " + e.Path("named", "v") + ":/data -v " + e.Dir + "/plain:/plain " + image + " sleep 600")
	named := []string{"sleep (pid ", "in container shop_db_1", "stop container shop_db_1"}
	e.Run("rm", "-rf", "plain").Want(1, named...)
	deleting := e.Start("delete", "workload", "named")
	deleting.Await(named...)
	e.OK("get", "workload", "named").Want(0, "shop_db_1")
	e.do(remove + " shop_db_1")
	deleting.Wait().Want(0)
	e.OK("delete", "claim", "named")
}

func (d *docker) naming() { d.wantNamed("rm -f") }

func TestPodmansContainerIsNamed(t *testing.T) { newPodman(t).wantNamed("rm -f -t 0") }
