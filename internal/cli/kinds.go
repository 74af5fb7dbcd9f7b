package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// kind is one kind of object, as the commands that take a KIND see it.
type kind struct {
	api.Kind
	aliases []string
	// columns come between NAME and STATE, and the last two, AGE and REASON.
	columns []string
	list    func(context.Context, *client.Client, client.Query) (api.List[object], error)
	watch   func(context.Context, *client.Client, client.Query, func(api.List[object])) error
}

// object is an object of any kind, ready to be shown.
type object struct {
	meta                api.Meta
	status              api.Status
	labels, annotations map[string]string
	// cells has one entry for each of the kind's columns.
	cells []string
	// details is what describe shows beyond the columns.
	details []detail
	// users is set for -o wide.
	users []string
	// protected is set for a claim or a volume whose data nothing may destroy.
	protected bool
	// volumes is set for a workload.
	volumes *table
	// value is what -o prints.
	value any
}

type detail struct{ label, text string }

var kinds = []kind{
	newKind(api.KindWorkload, "pod pods po", "NODE READY", (*client.Client).Workloads, showWorkload),
	newKind(api.KindClaim, "pvc pvcs persistentvolumeclaim persistentvolumeclaims", "CLASS SIZE VOLUME", (*client.Client).Claims, showClaim).withLimits(),
	newKind(api.KindVolume, "pv pvs persistentvolume persistentvolumes", "CLASS SIZE RECLAIM CLAIM", (*client.Client).Volumes, showVolume),
	newKind(api.KindClass, "sc storageclass storageclasses", "DRIVER RECLAIM DEFAULT", (*client.Client).Classes, showClass),
	newKind(api.KindAttachment, "volumeattachment volumeattachments", "VOLUME NODE DRIVER HELD", (*client.Client).Attachments, showAttachment),
	newKind(api.KindDriver, "csidriver csidrivers", "VERSION STEPS", (*client.Client).Drivers, showDriver),
	newKind(api.KindNode, "no", "ROLE DRIVERS", (*client.Client).Nodes, showNode),
	newKind(api.KindTrash, "", "CLAIM CLASS SIZE TAKES NODE DESTROYED GOES", (*client.Client).Trash, showTrash),
	newKind(api.KindSecret, "", "KEYS", (*client.Client).Secrets, showData),
	newKind(api.KindConfigMap, "cm", "KEYS", (*client.Client).ConfigMaps, showData),
}

func newKind[T any](name api.Kind, aliases, columns string, collection func(*client.Client) client.Collection[T], show func(T) object) kind {
	convert := func(list api.List[T]) api.List[object] {
		shown := api.List[object]{Warnings: list.Warnings}
		for _, item := range list.Items {
			o := show(item)
			o.value = item
			shown.Items = append(shown.Items, o)
		}
		return shown
	}
	return kind{
		Kind:    name,
		aliases: append([]string{name.Plural(), string(name)}, strings.Fields(aliases)...),
		columns: strings.Fields(columns),
		list: func(ctx context.Context, c *client.Client, q client.Query) (api.List[object], error) {
			list, err := collection(c).List(ctx, q)
			return convert(list), err
		},
		watch: func(ctx context.Context, c *client.Client, q client.Query, fn func(api.List[object])) error {
			return collection(c).Watch(ctx, q, func(list api.List[T]) { fn(convert(list)) })
		},
	}
}

func kindNames() []string {
	var names []string
	for _, k := range kinds {
		names = append(names, k.Plural())
	}
	return names
}

func parseKind(word string) (kind, error) {
	var known []string
	for _, k := range kinds {
		if slices.Contains(k.aliases, strings.ToLower(word)) {
			return k, nil
		}
		known = append(known, k.aliases...)
	}
	return kind{}, usagef("unknown kind %q%s\nthe kinds are %s", word, suggest(word, known), strings.Join(kindNames(), ", "))
}

// ref names an object in the namespace that -n gives, if its kind has any.
func (a *app) ref(k api.Kind, name string) api.Ref {
	if !k.Namespaced() {
		return api.Ref{Kind: k, Name: name}
	}
	return api.Ref{Kind: k, Namespace: a.namespace, Name: name}
}

func queryFor(ref api.Ref) client.Query {
	return client.Query{Namespace: ref.Namespace, Name: ref.Name}
}
