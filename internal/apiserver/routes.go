package apiserver

import "net/http"

// Handler serves the routes of docs/api.md.
//
// A request whose context ends has its connection dropped, so that the client
// tries again with whoever serves the root next.
func (s *Service) Handler() http.Handler {
	all := routes{}
	all.post("apply", maxJSON, s.serveApply, "dryRun")
	all.post("delete", maxJSON, s.serveDelete)
	all.post("manifests/apply", maxManifest, s.serveApplyManifest, "namespace", "file", "dryRun")
	all.post("manifests/delete", maxManifest, s.serveDeleteManifest, "namespace", "file")
	all.post("wait/ready", maxJSON, serveWait(s.WaitReady))
	all.post("wait/gone", maxJSON, serveWait(s.WaitGone))
	all.post("wait/drained", maxJSON, serveWait(s.WaitDrained))
	all.post("wait/grown", maxJSON, serveWait(s.WaitGrown))
	all.post("volumes/resize", 0, s.serveResize, "namespace", "name", "size")
	all.post("volumes/destroy", 0, s.serveDestroy, "namespace", "name", "now")
	all.get("volumes/destruction", s.serveDestruction, "namespace", "name", "now")
	all.post("volumes/undelete", 0, s.serveUndelete, "namespace", "name", "as")
	all.post("volumes/protect", 0, serveVolume(s.ProtectVolume), "namespace", "name")
	all.post("volumes/unprotect", 0, serveVolume(s.UnprotectVolume), "namespace", "name")
	all.post("volumes/forget", 0, serveVolume(s.ForgetVolume), "namespace", "name")
	all.post("volumes/release", 0, serveVolume(s.ReleaseVolume), "namespace", "name")
	all.post("volumes/force-release", 0, serveVolume(s.ForceRelease), "namespace", "name")
	all.post("volumes/rename", 0, s.serveRename, "namespace", "name", "to")
	all.post("volumes/accept", 0, serveVolume(s.acceptVolume), "namespace", "name")
	all.post("volumes/flush", 0, s.serveFlush, "namespace", "name")
	all.post("volumes/check", 0, s.serveCheck, "namespace", "name", "repair")
	all.post("nodes/drain", 0, s.serveNode(drainNode), "name")
	all.post("nodes/resume", 0, s.serveNode(resumeNode), "name")
	all.post("nodes/fence", 0, s.serveNode(fenceNode), "name", "by")
	all.post("nodes/forget", 0, s.serveNode(forgetNode), "name")
	all.post("cluster/restored", 0, func(x *exchange) error { return answer(x, struct{}{}, s.Restored(x.r.Context())) })
	all.get("pools", s.servePools)
	all.get("path", s.servePath, "namespace", "workload", "volume")
	for _, kind := range s.kinds() {
		kind.collection.register(all)
	}
	return all
}
