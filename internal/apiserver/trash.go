package apiserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
)

// trashPatience is how long a node may take to list its trash.
const trashPatience = 10 * time.Second

// trashed is an entry in some node's trash. The store knows nothing of it.
type trashed struct {
	driver.TrashEntry
	node   string
	volume model.Volume
	// claim is nil if the volume was retained.
	claim *model.Claim
}

func (e trashed) ref() api.Ref {
	return api.Ref{Kind: api.KindTrash, Namespace: cmp.Or(e.volume.Claim.Namespace, api.DefaultNamespace), Name: e.volume.Name}
}

func (e trashed) isCalled(name string) bool {
	return name == e.volume.Name || name == e.volume.Claim.Name || name == e.ID
}

// Trash reads the trash of every node that is running.
func (s *Service) Trash() Collection[api.Trash] {
	return Collection[api.Trash]{service: s, kind: api.KindTrash, read: reader.trash, status: func(o *api.Trash) *api.Status { return &o.Status }}
}

func (r reader) trash(q Query) ([]api.Trash, error) {
	// An entry comes or goes with a volume, unless it is emptied.
	r.follow(model.Prefix(api.KindVolume, ""))
	entries, unread := r.allTrash()
	*r.warnings = append(*r.warnings, unread...)
	var items []api.Trash
	for _, e := range entries {
		if ref, v := e.ref(), e.volume; (q.Namespace == "" || q.Namespace == ref.Namespace) && (q.Name == "" || e.isCalled(q.Name)) {
			items = append(items, api.Trash{
				Meta:  api.Meta{Namespace: ref.Namespace, Name: ref.Name, UID: e.ID, Created: v.Created, Deleted: e.Destroyed},
				Claim: v.Claim.Name, Class: v.Spec.Class, Size: v.Spec.Size, Used: e.Bytes, Node: e.node,
				Expires: r.config.Now().Add(e.Left).UTC().Round(time.Second), Status: api.Status{State: api.StateTrashed},
			})
		}
	}
	return items, nil
}

// allTrash asks all nodes at once. It also says whose trash is missing from the answer.
func (r reader) allTrash() (entries []trashed, unread []string) {
	nodes, err := r.trashNodes()
	if err != nil {
		unread = append(unread, "only this node's trash is listed: "+err.Error())
	}
	listings := make([]driver.TrashListing, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() {
			listing, err := r.askTrash(node, driver.TrashQuery{})
			if err != nil {
				listing.Unread = err.Error()
			}
			listings[i] = listing
		})
	}
	asking.Wait()
	for i, listing := range listings {
		if listing.Unread != "" {
			unread = append(unread, fmt.Sprintf("the trash of node %s may hold more: %s", nodes[i], listing.Unread))
		}
		for _, entry := range listing.Entries {
			var record records.Trashed
			if err := json.Unmarshal(entry.Record, &record); err != nil || record.Format > records.Format || !record.Volume.InPool() {
				unread = append(unread, fmt.Sprintf("entry %s in the trash of node %s has a record that this belay cannot read", entry.ID, nodes[i]))
				continue
			}
			name, _ := builtin.SplitHandle(record.Volume.Spec.CSI.Handle)
			record.Volume.Spec.CSI.Handle = builtin.Handle(name, entry.Pool)
			entries = append(entries, trashed{entry, nodes[i], record.Volume, record.Claim})
		}
	}
	return entries, unread
}

// trashNodes returns this node, and any others that may have a trash.
func (r reader) trashNodes() ([]string, error) {
	nodes := []string{r.config.Node}
	if r.config.Cluster == nil {
		return nodes, nil
	}
	cluster, err := load[model.Cluster](r, model.ClusterKey)
	if err != nil || !cluster.object.Allows(model.Trash) {
		return nodes, err
	}
	entries, err := r.list(model.NodesPrefix)
	for _, entry := range entries {
		if at := model.Parse(entry.Key); at.Kind == api.KindNode && at.Node != r.config.Node {
			nodes = append(nodes, at.Node)
		}
	}
	return nodes, err
}

func (r reader) askTrash(node string, query driver.TrashQuery) (driver.TrashListing, error) {
	keeper := r.config.TrashKeeper(node)
	if keeper == nil {
		return driver.TrashListing{}, nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, trashPatience)
	defer cancel()
	return driver.ListTrash(ctx, keeper, query)
}

// findTrash resolves a name to one entry.
func (r reader) findTrash(named api.Ref) (trashed, error) {
	entries, unread := r.allTrash()
	called := slices.DeleteFunc(entries, func(e trashed) bool { return !e.isCalled(named.Name) })
	found := slices.DeleteFunc(slices.Clone(called), func(e trashed) bool { return e.ref().Namespace != named.Namespace })
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return trashed{}, refuse(api.CodeConflict, api.Ref{}, "%s could mean %s; give one of those names", named.Name, describeTrash(found))
	case len(called) > 0:
		unread = append(unread, "it is in that of namespace "+called[0].ref().Namespace+", so repeat the command with -n")
	}
	return trashed{}, refuse(api.CodeNotFound, api.Ref{}, "nothing in the trash is named %s in namespace %s; %s",
		named.Name, named.Namespace, strings.Join(append(unread, "`belay get trash -A` lists what is there"), "; "))
}

// describeTrash gives each entry a name that only it has.
func describeTrash(entries []trashed) string {
	count := map[string]int{}
	for _, e := range entries {
		count[e.volume.Name]++
	}
	var texts []string
	for _, e := range entries {
		name := e.volume.Name
		if count[name] > 1 {
			name = e.ID
		}
		texts = append(texts, fmt.Sprintf("%s (destroyed %s)", name, e.Destroyed.Local().Format(time.RFC3339)))
	}
	return strings.Join(texts, ", ")
}

// findDoomed returns the entry of the trash that `destroy --now` means, or nil if it
// means a volume or a claim.
func (r reader) findDoomed(named api.Ref) (*trashed, error) {
	entry, trashErr := r.findTrash(named)
	if hasCode(trashErr, api.CodeNotFound) {
		return nil, nil
	}
	claim, volume, err := (&txn{reader: r}).findVolume(named)
	switch {
	case trashErr != nil:
		return nil, trashErr
	case hasCode(err, api.CodeNotFound), volume.object.Destroy && volume.object.Name == entry.volume.Name:
		return &entry, nil
	case err != nil:
		return nil, err
	case !volume.exists():
		volume.Key = claim.Key
	}
	return nil, refuse(api.CodeConflict, api.Ref{}, "%s could mean %s or, in the trash, %s (destroyed %s); give one of those names",
		named.Name, refOf(volume.Key), entry.ID, entry.Destroyed.Local().Format(time.RFC3339))
}

// DestroyVolumeNow is DestroyVolume without the trash. The name may also be that of
// something which is in the trash already.
func (s *Service) DestroyVolumeNow(ctx context.Context, namespace, name string) ([]api.Ref, error) {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	entry, err := s.reader(ctx).findDoomed(named)
	if err != nil {
		return nil, err
	}
	if entry == nil {
		return s.destroyNamed(ctx, named, true)
	}
	_, err = driver.DiscardTrash(ctx, s.config.TrashKeeper(entry.node), entry.ID)
	s.Changed("")
	return []api.Ref{entry.ref()}, classify(ctx, err, api.CodeConflict, "take "+name+" out of the trash")
}

// Destruction says whether a volume's data could be brought back after it is destroyed.
func (s *Service) Destruction(ctx context.Context, namespace, name string, now bool) (api.Destruction, error) {
	named, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return api.Destruction{}, err
	}
	t := &txn{reader: s.reader(ctx)}
	if now {
		entry, err := t.findDoomed(named)
		if err != nil {
			return api.Destruction{}, err
		}
		if entry != nil {
			return api.Destruction{Volume: entry.volume.Name, Claim: entry.volume.Claim, Entry: entry.ID, Final: "it leaves the trash"}, nil
		}
	}
	claim, volume, err := t.findVolume(named)
	if err == nil {
		err = checkUnprotected(claim, volume)
	}
	if err != nil || volume.object.Spec.CSI == nil {
		return api.Destruction{}, err
	}
	return api.Destruction{Volume: volume.object.Name, Claim: volume.object.Claim, Final: t.whyFinal(volume.object, now)}, nil
}

func (r reader) whyFinal(volume model.Volume, now bool) string {
	switch {
	case !volume.InPool():
		return "driver " + volume.Spec.CSI.Driver + " has no trash"
	case now || volume.SkipTrash:
		return "it skips the trash"
	case r.need(model.Trash, api.Ref{}) != nil:
		return "there is no trash until every node is upgraded"
	}
	node := cmp.Or(volume.Node, r.config.Node)
	switch listing, err := r.askTrash(node, driver.TrashQuery{Driver: volume.Spec.CSI.Driver, Handle: cmp.Or(volume.Spec.CSI.Handle, volume.Name)}); {
	case err != nil:
		return fmt.Sprintf("the trash of node %s may be turned off (%v)", node, err)
	case listing.Time == 0:
		return "the trash of node " + node + " is turned off"
	case listing.NoRoom:
		return "its disk is too full to keep it in the trash"
	default:
		return ""
	}
}

func (s *Service) serveDestroy(x *exchange) error {
	now, err := x.flag("now")
	switch {
	case err != nil:
		return err
	case now:
		return serveVolume(s.DestroyVolumeNow)(x)
	default:
		return serveVolume(s.DestroyVolume)(x)
	}
}

func (s *Service) serveDestruction(x *exchange) error {
	now, err := x.flag("now")
	if err != nil {
		return err
	}
	destruction, err := s.Destruction(x.r.Context(), x.query.Get("namespace"), x.query.Get("name"), now)
	return answer(x, destruction, err)
}

func hasCode(err error, code api.Code) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == code
}
