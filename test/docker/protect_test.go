package docker

import "testing"

func TestRemoveRetainsAProtectedVolume(t *testing.T) {
	h := served(t)
	h.accept = dockersAccept
	h.Apply(scratchClass)
	h.ok("Create", "db", "class=scratch")
	h.OK("run", "-v", "db:mnt", "--", "sh", "-c", "printf alive >mnt/canary")
	h.OK("volume", "protect", "db")
	h.ok("Remove", "db")
	h.ok("Create", "db", "class=scratch")
	h.OK("run", "-v", "db:mnt:ro", "--", "cat", "mnt/canary").Want(0, "alive")
	h.Run("volume", "destroy", "db").Want(1, "is protected")
}
