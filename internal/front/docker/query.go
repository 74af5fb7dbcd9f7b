package docker

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
)

// catalogTimeout is how long to wait for the store when the catalog could answer instead.
const catalogTimeout = time.Second

var (
	errNoSuchVolume = errors.New("no such volume")
	errNoClaim      = errors.New("there is no claim of this name; make it with `belay volume create`, which brings back any retained data")
)

func claimRef(name string) api.Ref {
	return api.Ref{Kind: api.KindClaim, Namespace: api.DefaultNamespace, Name: name}
}

func refused(err error, code api.Code) bool {
	var refusal *api.Error
	return errors.As(err, &refusal) && refusal.Code == code
}

// find returns nil, and no error, only if the store says that there is no such object.
func find[T api.Claim | api.Workload](ctx context.Context, in client.Collection[T], name string) (*T, error) {
	list, err := in.List(ctx, client.Query{Namespace: api.DefaultNamespace, Name: name})
	switch {
	case refused(err, api.CodeNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return &list.Items[0], nil
	}
}

// get fails only for a name that is known not to be belay's. Docker takes any error to
// mean that, and makes an empty local volume in the real one's place.
func (p *plugin) get(_ context.Context, r request) (answer, error) {
	was, limit := p.catalog.of(r.Name), catalogTimeout
	if was == "" {
		limit = shortCall
	}
	ctx, cancel := context.WithTimeout(p.ctx, limit)
	defer cancel()
	claim, err := find(ctx, p.Client.Claims(), r.Name)
	found := volume{Name: r.Name, Mountpoint: p.point(r.Name).shownAt()}
	switch {
	case claim != nil && p.offers(*claim):
		p.catalog.set(r.Name, listed)
		found.CreatedAt, found.Status = claim.Created.Format(time.RFC3339), statusOf(*claim)
	case err != nil && (was != "" || !anonymous(r.Name)):
		p.catalog.set(r.Name, assumed)
		found.Status = map[string]string{"state": string(api.StateUnknown), "reason": explainTimeout(err).Error()}
	case was == assumed || found.Mountpoint != "":
		found.Status = map[string]string{"state": string(api.StateUnknown), "reason": errNoClaim.Error()}
	default:
		p.catalog.set(r.Name, "")
		return answer{}, errNoSuchVolume
	}
	return answer{Volume: &found}, nil
}

// offers reports whether Docker is told of a claim. One that is being deleted is left out,
// since Docker sends no Create for a volume that it believes to exist.
func (p *plugin) offers(claim api.Claim) bool {
	return claim.Deleted.IsZero() || p.point(claim.Name).shownAt() != ""
}

// anonymous reports a name that Docker has just made up, and so is nobody's.
func anonymous(name string) bool {
	return len(name) == 64 && strings.Trim(name, "0123456789abcdef") == ""
}

func statusOf(claim api.Claim) map[string]string {
	status := map[string]string{"state": string(claim.Status.State)}
	for key, value := range map[string]string{"class": claim.Status.Class, "volume": claim.Status.Volume, "reason": claim.Status.Reason} {
		if value != "" {
			status[key] = value
		}
	}
	if claim.Status.Size > 0 {
		status["size"] = bytesize.Format(claim.Status.Size)
	}
	return status
}

func explainTimeout(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("belay's store does not answer; `belay get nodes` may say why")
	}
	return err
}

func (p *plugin) list(context.Context, request) (answer, error) {
	ctx, cancel := context.WithTimeout(p.ctx, catalogTimeout)
	defer cancel()
	p.relist(ctx)
	volumes := []volume{}
	for _, name := range p.catalog.names() {
		volumes = append(volumes, volume{Name: name, Mountpoint: p.point(name).shownAt()})
	}
	return answer{Volumes: volumes}, nil
}

// relist brings the catalog up to date, if the store answers.
func (p *plugin) relist(ctx context.Context) {
	claims, err := p.Client.Claims().List(ctx, client.Query{Namespace: api.DefaultNamespace})
	if err != nil {
		return
	}
	var names []string
	for _, claim := range claims.Items {
		if p.offers(claim) {
			names = append(names, claim.Name)
		}
	}
	p.catalog.relist(names)
}

func (p *plugin) path(ctx context.Context, r request) (answer, error) {
	if at := p.point(r.Name).shownAt(); at != "" || p.catalog.of(r.Name) != "" {
		return answer{Mountpoint: at}, nil
	}
	_, err := p.get(ctx, r)
	return answer{}, err
}
