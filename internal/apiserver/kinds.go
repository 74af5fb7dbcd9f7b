package apiserver

import "github.com/belay-storage/belay/api"

// kind is how the API reads and applies one kind of object.
type kind struct {
	collection interface{ register(routes) }
	// apply plans the writes for the objects of this kind in a set. It is nil for a
	// kind that belay alone makes.
	apply func(*application, api.Objects) error
}

// kinds has a row for each of api.Kinds, in the same order.
func (s *Service) kinds() []kind {
	return []kind{
		{s.Drivers(), func(a *application, o api.Objects) error { return each(o.Drivers, a.driver) }},
		{s.Classes(), func(a *application, o api.Objects) error { return a.classes(o.Classes) }},
		{s.Secrets(), func(a *application, o api.Objects) error { return each(o.Secrets, a.secret) }},
		{s.ConfigMaps(), func(a *application, o api.Objects) error { return each(o.ConfigMaps, a.configMap) }},
		{s.Volumes(), func(a *application, o api.Objects) error { return each(o.Volumes, a.volume) }},
		{s.Claims(), func(a *application, o api.Objects) error { return each(o.Claims, a.claim) }},
		{s.Workloads(), func(a *application, o api.Objects) error { return each(o.Workloads, a.workload) }},
		{s.Attachments(), nil},
		{s.Nodes(), nil},
		{s.Trash(), nil},
	}
}

// Workloads reads workloads, and those mounts that no source explains.
func (s *Service) Workloads() Collection[api.Workload] {
	return Collection[api.Workload]{
		service: s, kind: api.KindWorkload, read: reader.workloads,
		status: func(o *api.Workload) *api.Status { return &o.Status.Status },
	}
}

// Claims reads claims.
func (s *Service) Claims() Collection[api.Claim] {
	return Collection[api.Claim]{
		service: s, kind: api.KindClaim, read: reader.shownClaims,
		status: func(o *api.Claim) *api.Status { return &o.Status.Status }, volume: volumeOfClaim,
	}
}

// Volumes reads persistent volumes, with sensitive mount options masked.
func (s *Service) Volumes() Collection[api.Volume] {
	return Collection[api.Volume]{
		service: s, kind: api.KindVolume, read: reader.volumes,
		status: func(o *api.Volume) *api.Status { return &o.Status.Status }, volume: volumeItself,
	}
}

// Classes reads classes, with sensitive mount options masked.
func (s *Service) Classes() Collection[api.Class] {
	return Collection[api.Class]{
		service: s, kind: api.KindClass, read: reader.classes,
		status: func(o *api.Class) *api.Status { return &o.Status },
	}
}

// Drivers reads the drivers that have settings or that this node knows of.
func (s *Service) Drivers() Collection[api.Driver] {
	return Collection[api.Driver]{
		service: s, kind: api.KindDriver, read: reader.drivers,
		status: func(o *api.Driver) *api.Status { return &o.Status.Status },
	}
}

// Secrets reads secrets, with their keys and without their values.
func (s *Service) Secrets() Collection[api.Data] {
	return Collection[api.Data]{service: s, kind: api.KindSecret, read: reader.secrets, status: dataStatus}
}

// ConfigMaps reads config maps.
func (s *Service) ConfigMaps() Collection[api.Data] {
	return Collection[api.Data]{service: s, kind: api.KindConfigMap, read: reader.configMaps, status: dataStatus}
}

// Attachments reads attachments.
func (s *Service) Attachments() Collection[api.Attachment] {
	return Collection[api.Attachment]{
		service: s, kind: api.KindAttachment, read: reader.attachments,
		status: func(o *api.Attachment) *api.Status { return &o.Status },
	}
}

// Nodes reads nodes.
func (s *Service) Nodes() Collection[api.Node] {
	return Collection[api.Node]{
		service: s, kind: api.KindNode, read: reader.nodes,
		status: func(o *api.Node) *api.Status { return &o.Status },
	}
}

func dataStatus(o *api.Data) *api.Status { return &o.Status }
