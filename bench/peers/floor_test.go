//go:build system

package peers

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/belay-storage/belay/test/testdriver"
)

// callsInFlight is belay's limit for a driver.
const callsInFlight = 32

var (
	bucket     = []byte("records")
	record     = make([]byte, 256)
	capability = &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
)

// floor makes the driver's calls itself. Each request costs it two commits, and
// a third after an attach. It has no API, and checks nothing.
type floor struct {
	*rig
	store, journal *bbolt.DB
	controller     csi.ControllerClient
	node           csi.NodeClient
	slots          chan struct{}
}

func newFloor(r *rig) *floor {
	connection, err := grpc.NewClient("unix://"+r.driver.Config.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.Must(err)
	r.b.Cleanup(func() { connection.Close() })
	open := func(name string) *bbolt.DB {
		db, err := bbolt.Open(filepath.Join(r.Dir, name), 0o600, nil)
		r.Must(err)
		r.b.Cleanup(func() { db.Close() })
		return db
	}
	f := &floor{
		rig: r, store: open("store.db"), journal: open("journal.db"), slots: make(chan struct{}, callsInFlight),
		controller: csi.NewControllerClient(connection), node: csi.NewNodeClient(connection),
	}
	r.cycle("", f, r.provision("floor", 1, 1))
	return f
}

// commit stores a record for each workload, or with nil deletes it.
func commit(db *bbolt.DB, workloads request, value []byte) error {
	return db.Update(func(tx *bbolt.Tx) error {
		records, err := tx.CreateBucketIfNotExists(bucket)
		for i := 0; i < len(workloads) && err == nil; i++ {
			if key := []byte(workloads[i].name); value == nil {
				err = records.Delete(key)
			} else {
				err = records.Put(key, value)
			}
		}
		return err
	})
}

// eachVolume works on as many volumes at a time as belay may.
func (f *floor) eachVolume(workloads request, do func(volume string) error) error {
	return atOnce(workloads, func(w workload) error {
		return atOnce(w.volumes, func(volume string) error {
			f.slots <- struct{}{}
			defer func() { <-f.slots }()
			return do(volume)
		})
	})
}

func (f *floor) paths(volume string) (staging, target string) {
	return filepath.Join(f.Dir, volume+".staging"), filepath.Join(f.Dir, volume, "mount")
}

// attach returns the publish contexts.
func (f *floor) attach(workloads request) (map[string]map[string]string, error) {
	if f.driver.Config.NoAttach {
		return nil, nil
	}
	var mutex sync.Mutex
	contexts := map[string]map[string]string{}
	err := f.eachVolume(workloads, func(volume string) error {
		answer, err := f.controller.ControllerPublishVolume(f.b.Context(), &csi.ControllerPublishVolumeRequest{
			VolumeId: volume, NodeId: testdriver.DefaultNodeID, VolumeCapability: capability,
		})
		mutex.Lock()
		defer mutex.Unlock()
		contexts[volume] = answer.GetPublishContext()
		return err
	})
	return contexts, errors.Join(err, commit(f.store, workloads, record))
}

func (f *floor) up(requests ...request) error {
	return atOnce(requests, func(workloads request) error {
		if err := commit(f.store, workloads, record); err != nil {
			return err
		}
		contexts, err := f.attach(workloads)
		if err := errors.Join(err, commit(f.journal, workloads, record)); err != nil {
			return err
		}
		return f.eachVolume(workloads, func(volume string) error {
			staging, target := f.paths(volume)
			if err := errors.Join(os.Mkdir(staging, 0o750), os.Mkdir(filepath.Dir(target), 0o750)); err != nil {
				return err
			}
			_, staged := f.node.NodeStageVolume(f.b.Context(), &csi.NodeStageVolumeRequest{
				VolumeId: volume, StagingTargetPath: staging, VolumeCapability: capability, PublishContext: contexts[volume],
			})
			_, published := f.node.NodePublishVolume(f.b.Context(), &csi.NodePublishVolumeRequest{
				VolumeId: volume, StagingTargetPath: staging, TargetPath: target, VolumeCapability: capability, PublishContext: contexts[volume],
			})
			return errors.Join(staged, published)
		})
	})
}

func (f *floor) down(requests ...request) error {
	return atOnce(requests, func(workloads request) error {
		if err := errors.Join(commit(f.store, workloads, nil), commit(f.journal, workloads, nil)); err != nil {
			return err
		}
		return f.eachVolume(workloads, func(volume string) error {
			staging, target := f.paths(volume)
			_, unpublished := f.node.NodeUnpublishVolume(f.b.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: volume, TargetPath: target})
			_, unstaged := f.node.NodeUnstageVolume(f.b.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: volume, StagingTargetPath: staging})
			err := errors.Join(unpublished, unstaged, unix.Rmdir(filepath.Dir(target)), unix.Rmdir(staging))
			if err == nil && !f.driver.Config.NoAttach {
				_, err = f.controller.ControllerUnpublishVolume(f.b.Context(), &csi.ControllerUnpublishVolumeRequest{
					VolumeId: volume, NodeId: testdriver.DefaultNodeID,
				})
			}
			return err
		})
	})
}
