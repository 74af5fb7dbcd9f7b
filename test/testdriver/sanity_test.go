package testdriver_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// sanityRan is needed under -count, since Ginkgo runs once in a process.
var sanityRan bool

func TestPassesCSISanity(t *testing.T) {
	if sanityRan {
		t.Skip("csi-sanity has run in this process")
	}
	sanityRan = true
	for i, config := range []testdriver.Config{
		{Expansion: testdriver.AtController, Offline: true, MaxVolumes: 3, MultiWriter: true, AttachReadOnly: true, MountGroup: true, Topology: map[string]string{"zone": "a"}},
		{Staging: testdriver.MountBelow, Expansion: testdriver.AtControllerAndNode},
		{NoAttach: true, NoStage: true, NoList: true, Expansion: testdriver.OnNode},
	} {
		config.AllowViolations = true // the suite sends bad requests on purpose
		d, dir := testdriver.Start(t, config), sandbox.Dir(t)
		suite := sanity.NewTestConfig()
		suite.Address = "unix://" + d.Config.Socket
		suite.TargetPath, suite.StagingPath = filepath.Join(dir, "target"), filepath.Join(dir, "staging")
		suite.TestNodeVolumeAttachLimit = config.MaxVolumes > 0
		ginkgo.Describe(fmt.Sprint("driver ", i), func() { t.Cleanup(sanity.GinkgoTest(&suite).Finalize) })
	}
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "csi-sanity")
}
