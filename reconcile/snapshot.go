package reconcile

// Mirror keeps what an HAProxy needs to serve from its first moment.
type Mirror interface {
	// Save is called about once a second, off the hot path, with the same snapshot for as long as
	// nothing has changed. The snapshot must not be modified.
	Save(snapshot *Snapshot) error
}

// Snapshot is pacer's share of one HAProxy, together with any entries that operators have added to
// its maps.
type Snapshot struct {
	// Backends are the spare and dynamic ones in use, in order of name.
	Backends []SavedBackend
	Entries  map[Key]string
	// Certificates lack their PEM if only HAProxy still has it.
	Certificates []Certificate
}

// SavedBackend is a backend with the servers that take traffic.
type SavedBackend struct {
	Name    string
	Profile Profile
	Servers []ServerSpec
}
