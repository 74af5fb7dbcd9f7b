package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
)

const podManifest = `apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  volumes: [{name: data, emptyDir: {}}]
`

var (
	dbRef    = api.Ref{Kind: api.KindWorkload, Namespace: "default", Name: "db"}
	claimRef = api.Ref{Kind: api.KindClaim, Namespace: "shop", Name: "data"}
)

func items[T any](values ...T) api.List[T] { return api.List[T]{Items: values} }

func changed(ref api.Ref, action api.Action) [][]any {
	return [][]any{{items(api.Change{Ref: ref, Action: action})}}
}

func at(step api.Step, reason string) api.Progress {
	return api.Progress{Pending: []api.Pending{{Ref: dbRef, Volume: "data", Step: step, Reason: reason}}}
}

func workload(name, reason string) api.Workload {
	w := api.Workload{Meta: api.Meta{Namespace: "default", Name: name}, Spec: api.WorkloadSpec{Node: "a"}}
	w.Status.State, w.Status.Volumes = api.StateReady, []api.WorkloadVolumeStatus{{Name: "data", Step: api.StepReady, Path: "/r/m"}}
	if reason != "" {
		w.Status.State, w.Status.Volumes = api.StateWaiting, []api.WorkloadVolumeStatus{{Name: "data", Step: api.StepStage, Reason: reason}}
	}
	return w
}

func TestApplySaysEachThingOnceThroughALostOwner(t *testing.T) {
	script{
		"apply":      changed(dbRef, api.Created),
		"wait/ready": {{at(api.StepStage, "")}, {at(api.StepStage, ""), at(api.StepPublish, ""), api.Progress{}}},
		"workloads":  {{items(workload("db", ""))}},
	}.run(t, podManifest, "apply", "-f", "-").expect(t, 0,
		"workload db created\nWORKLOAD   VOLUME   PATH\ndb         data     /r/m\n",
		"volume data: stage\n", "volume data: publish\n")
}

func TestTimeoutSaysWhatIsAwaitedAndThatTheChangeStands(t *testing.T) {
	got := script{
		"apply":      changed(dbRef, api.Created),
		"wait/ready": {{at(api.StepStage, "no such disk"), hold{}}},
	}.run(t, podManifest, "apply", "-f", "-", "--timeout", "2s", "-o", "json")
	got.expect(t, 1, got.stdout, "timed out after 2s; still waiting for:\n  workload db: volume data: stage: no such disk\n  the change is stored")
	var result outcome
	if err := json.Unmarshal([]byte(got.stdout), &result); err != nil || len(result.Items) != 1 || len(result.Pending) != 1 {
		t.Errorf("%v in %s", err, got.stdout)
	}
}

func TestApplyWithoutWaitOrAsDryRunDoesNotWait(t *testing.T) {
	script{"apply": changed(dbRef, api.Created)}.run(t, podManifest, "apply", "-f", "-", "--wait=false").expect(t, 0, "workload db created\n")
	script{"apply": changed(dbRef, api.Created)}.run(t, podManifest, "apply", "-f", "-", "--dry-run").expect(t, 0, "workload db created (dry run)\n")
}

func TestBadManifestIsRefusedBeforeAnySession(t *testing.T) {
	script(nil).run(t, strings.Replace(podManifest, "emptyDir", "emptyDri", 1), "apply", "-f", "-").expect(t, 1, "", ":5:")
}

func TestManifestMayNameItsNamespaceUnlessTheFlagDiffers(t *testing.T) {
	text := strings.Replace(podManifest, "name: db", "name: db, namespace: shop", 1)
	script{"apply": {{items[api.Change]()}}}.run(t, text, "apply", "-f", "-").expect(t, 0, "")
	script(nil).run(t, text, "apply", "-f", "-", "-n", "other").expect(t, 1, "", "drop -n")
}

func TestDeletingWhatIsMissing(t *testing.T) {
	script{"delete": changed(dbRef, api.Missing)}.run(t, podManifest, "delete", "-f", "-").expect(t, 0, "")
	script{"delete": changed(dbRef, api.Missing)}.run(t, "", "delete", "pod", "db").expect(t, 1, "", "workload db does not exist")
	script{"volumes/destroy": {{refusal(api.CodeNotFound, "no db")}}}.run(t, "", "volume", "destroy", "db").expect(t, 1, "", "no db")
}

func TestRepeatThatFindsNothingSucceeds(t *testing.T) {
	script{"delete": append([][]any{{}}, changed(dbRef, api.Missing)...)}.run(t, "", "delete", "pod", "db").expect(t, 0, "")
	script{"volumes/destroy": {{}, {refusal(api.CodeNotFound, "no db")}}}.run(t, "", "volume", "destroy", "db").expect(t, 0, "")
}

func TestDeletingAClaimSaysWhetherItsDataIsKept(t *testing.T) {
	for policy, want := range map[api.ReclaimPolicy]string{
		api.Retain: "the data of claim shop/data is kept; `belay volume destroy data -n shop` deletes it\n",
		api.Delete: "",
	} {
		volume := api.Volume{Spec: api.VolumeSpec{Reclaim: policy, CSI: &api.CSI{}}, Status: api.VolumeStatus{Claim: claimRef}}
		got := script{"volumes": {{items(volume)}}, "delete": changed(claimRef, api.Marked), "wait/gone": {{api.Progress{}}}}.
			run(t, "", "delete", "pvc", "data", "-n", "shop")
		if got != (transcript{0, "claim shop/data marked for deletion\n", want}) {
			t.Errorf("%s: %+v", policy, got)
		}
	}
}

func TestClaimThatIsAlreadyGoneIsNamedAndPassedOver(t *testing.T) {
	volume := api.Volume{Status: api.VolumeStatus{Claim: claimRef}}
	const claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop}, spec: {}}"
	if got := (script{"volumes": {{items(volume)}}, "delete": changed(claimRef, api.Missing)}).run(t, claim, "delete", "-f", "-"); got != (transcript{stderr: "claim shop/data does not exist\n"}) {
		t.Errorf("%+v", got)
	}
}

func TestMistypedClassMakesNoClaim(t *testing.T) {
	script{"classes": {{items(api.Class{Meta: api.Meta{Name: "disk"}})}}}.
		run(t, "", "volume", "create", "db", "--class", "dsik").expect(t, 1, "", `no class "dsik"; did you mean "disk"?`)
}

func TestGetAlignsColumnsAndGivesReasons(t *testing.T) {
	list := items(workload("db", ""), workload("longer", "no disk"))
	list.Warnings = []string{"the store is new"}
	script{"workloads": {{list}}}.run(t, "", "get", "pods", "-A").expect(t, 0, `NAMESPACE   NAME     STATE     NODE   READY   AGE   REASON
default     db       ready     a      1/1     -
default     longer   waiting   a      0/1     -     volume data: no disk
`, "warning: the store is new")
}

func TestEmptyListIsStillAList(t *testing.T) {
	script{"claims": {{items[api.Claim]()}}}.run(t, "", "get", "pvc", "-o", "json").expect(t, 0, "{\n  \"items\": []\n}\n")
	script{"claims": {{items[api.Claim]()}}}.run(t, "", "get", "pvc", "-o", "yaml").expect(t, 0, "items: []\n")
	script{"claims": {{items[api.Claim]()}}}.run(t, "", "get", "pvc").expect(t, 0, "", "no claims in namespace default")
}

func TestWatchPrintsOnlyWhatChanged(t *testing.T) {
	waiting := items(workload("db", "slow"), workload("web", ""))
	script{"workloads": {{waiting}, {waiting}, {items(workload("db", "")), refusal(api.CodeUnavailable, "the end")}}}.
		run(t, "", "get", "pods", "--watch").expect(t, 1, `NAME   STATE     NODE   READY   AGE   REASON
db     waiting   a      0/1     -     volume data: slow
web    ready     a      1/1     -
db     ready     a      1/1     -
web    gone      -      -       -
`, "the end")
}

func TestPathIsBareOrAbsent(t *testing.T) {
	script{"path": {{api.WorkloadVolumeStatus{Path: "/proc"}}}}.run(t, "", "path", "db", "data").expect(t, 0, "/proc\n")
	script{"path": {{api.WorkloadVolumeStatus{Path: "/proc/self/fd"}}}}.run(t, "", "path", "db", "data").expect(t, 1, "", "does not reach")
	script{"path": {{refusal(api.CodeNotReady, "not mounted")}}}.run(t, "", "path", "db", "data").expect(t, 1, "", "not mounted")
}

func TestDriversTextCannotReachTheTerminal(t *testing.T) {
	const hostile = "\x1b[2J\u009b\r\u202e\nbelay: forged"
	w := workload("db", hostile)
	w.Status.Events = []api.Event{{Message: hostile}}
	for _, line := range []string{"get pods", "get pods -o json", "get pods -o yaml", "describe pod db", "apply -f -"} {
		got := script{
			"workloads":  {{api.List[api.Workload]{Items: []api.Workload{w}, Warnings: []string{hostile}}}},
			"apply":      changed(dbRef, api.Created),
			"wait/ready": {{at(api.StepStage, hostile), refusal(api.CodeConflict, hostile)}},
		}.run(t, podManifest, strings.Fields(line)...)
		text := got.stdout + got.stderr
		if got.stdout == "" || !strings.Contains(text, "forged") || strings.Contains(text, "\nbelay: forged") || strings.ContainsFunc(strings.ReplaceAll(text, "\n", ""), isControl) {
			t.Errorf("%s printed %q", line, text)
		}
	}
}
