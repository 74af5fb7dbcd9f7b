package local

import (
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/internal/agent/helper"
	"github.com/belay-storage/belay/internal/agent/journal"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
)

// recoverNode starts the node from the journal and one read of the mount table. The
// node reads and writes s, and sole says that no other node shares it.
func (m *Machine) recoverNode(s store.Store, sole bool) error {
	began, earlierFindings := time.Now(), len(m.Findings)
	boot, err := root.BootID()
	if err != nil {
		return err
	}
	m.Helper = helper.New(m.Path)
	config := node.Config{
		Name: m.Identity.Node, Root: m.Path, RootID: m.Identity.Root, Boot: boot, SELinux: points.SELinux(),
		Engine: m.Loop.Engine(), Store: s, Host: m.Helper.Host(), Board: m.Board, Log: m.Log,
		Compare: m.Comparer(m.Store, sole).Compare,
	}
	from := node.Recovery{Brief: m.Brief, Marker: func(point layout.Point) []byte {
		marker, _ := points.ReadMarker(m.Path, point)
		return marker
	}}
	if m.Root != nil {
		j, loaded, err := journal.Open(filepath.Join(m.Path, layout.Journal), m.ReadOnly)
		if err != nil {
			return err
		}
		config.Journal = j
		if m.ReadOnly {
			defer j.Close()
		} else {
			m.journal = j
		}
		from.Found, err = points.Survey(m.Path)
		if err != nil {
			return err
		}
		from.Records, from.Lost = loaded.Records, loaded.Missing || loaded.Damage != ""
		if loaded.Damage != "" {
			m.Findings = append(m.Findings, loaded.Damage+"; the journal is rebuilt from the store and the files beside the mount points")
		} else if loaded.Missing && len(from.Found) > 0 {
			m.Findings = append(m.Findings, "the journal was missing, and is rebuilt from the store and the files beside the mount points")
		}
	}
	if m.Metrics != nil {
		config.Host = m.Metrics.Host(config.Host)
		defer func() { m.Metrics.Recovered(from, len(m.Findings) > earlierFindings, time.Since(began)) }()
	}
	recovered := node.New(config)
	if err := recovered.Recover(from); err != nil {
		return err
	}
	m.Node = recovered
	return nil
}

// Comparer compares this node's data and records with a store.
func (m *Machine) Comparer(s store.Store, sole bool) records.Comparer {
	return records.Comparer{Store: s, Files: m.Helper.Records(), Pools: m.Helper, Node: m.Identity.Node, Sole: sole, Trial: m.ReadOnly, Now: time.Now}
}
