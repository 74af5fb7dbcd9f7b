package recordfiles

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/driver/trash"
	"github.com/belay-storage/belay/internal/linux/quota"
)

// Trouble is something wrong with a volume's data or record. Its code is stable.
type Trouble struct {
	Code, Path, Message, Fix string
	// PoolUnknown is set if the root has forgotten the volume's pool, or never knew it.
	PoolUnknown bool `json:",omitempty"`
}

func (t Trouble) String() string { return t.Message + "; " + t.Fix }

// PoolUnavailable is the code of a volume whose pool cannot be read. The path is the pool's.
const PoolUnavailable = "pool-unavailable"

// Question asks about a built-in volume that should have data.
type Question struct {
	records.Key
	// Limited is set if the volume should have a quota.
	Limited bool `json:",omitempty"`
	// Unclaimed has its record read too. That of a claim's volume is mended from the store.
	Unclaimed bool `json:",omitempty"`
}

// Troubles has one entry for each question, which is nil if all is well. It changes
// nothing, and waits for no pool that hangs.
func (f Files) Troubles(questions []Question) []*Trouble {
	troubles, byPool := make([]*Trouble, len(questions)), map[string][]int{}
	for i, question := range questions {
		_, id := builtin.SplitHandle(question.Handle)
		byPool[id] = append(byPool[id], i)
	}
	for id, asked := range byPool {
		p, err := pool.Of(f.Root, builtin.Handle("", id))
		if err == nil {
			err = p.Probe()
		}
		for _, i := range asked {
			if err != nil {
				troubles[i] = &Trouble{Code: PoolUnavailable, Path: p.Path, Message: "its pool cannot be used", Fix: err.Error(), PoolUnknown: errors.Is(err, pool.ErrUnknown)}
			} else {
				troubles[i] = troubleOf(p, questions[i])
			}
		}
	}
	return troubles
}

func troubleOf(p pool.Pool, question Question) *Trouble {
	path := p.Data(question.Driver, question.Handle)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return &Trouble{
			Code: "data-missing", Path: path, Message: "its data is missing from " + path,
			Fix: cmp.Or(trash.Advice(path), "restore it; or, if `belay get volumes` shows a later volume that is retained for its claim, delete the claim and apply it again; "+
				"or destroy the volume to start empty"),
		}
	}
	if question.Limited {
		if own, err := quota.HasOwn(path); err == nil && !own {
			return &Trouble{
				Code: "limit-lost", Path: path, Message: "its size is no longer limited, since " + path + " has no quota, as after a copy",
				Fix: "copy its files to a new claim of its class",
			}
		}
	}
	if question.Unclaimed {
		return damaged(recordIn(p, question.Key))
	}
	return nil
}

func damaged(path string) *Trouble {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	if record, _ := model.Decode[records.Record](path, text); record != nil && (record.Format > records.Format || record.Volume.Spec.CSI != nil) {
		return nil
	}
	return &Trouble{
		Code: "record-damaged", Path: path, Message: "the record " + path + " is damaged, so a claim cannot find its volume by it",
		Fix: "`belay get volumes` lists that volume as retained with no claim; give it to a claim with volumeName, or destroy it",
	}
}

// Survey returns the troubles of a pool's volumes that show without the store. The pool must have passed its probe.
func Survey(p pool.Pool) ([]Trouble, error) {
	var listing records.Listing
	if err := list(p, &listing); err != nil {
		return nil, err
	}
	var found []*Trouble
	for _, record := range listing.Records {
		key, limited := record.Key(), record.Volume.Spec.CSI.Attributes[builtin.AttrLimited] == "true"
		trouble := troubleOf(p, Question{Key: key, Limited: limited})
		if trouble == nil {
			_, trouble = compare(p, key)
		}
		// A record goes before its data, so one that is gone by now was being destroyed.
		if _, err := os.Lstat(recordIn(p, key)); trouble != nil && err == nil {
			trouble.Message = "volume " + record.Volume.Name + " of " + record.Volume.Claim.String() + ": " + trouble.Message
			found = append(found, trouble)
		}
	}
	entries, err := readDir(p.Dir(pool.Records))
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), suffix); ok && layout.IsHash(id) {
			found = append(found, damaged(filepath.Join(p.Dir(pool.Records), entry.Name())))
		}
	}
	var troubles []Trouble
	for _, trouble := range slices.DeleteFunc(found, func(t *Trouble) bool { return t == nil }) {
		troubles = append(troubles, *trouble)
	}
	return troubles, err
}
