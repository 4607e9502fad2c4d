package reconcile

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/serveropts"
)

// draft is a snapshot as the worker hands it over. The costly part, which is to work out each server's
// options, is left to the saver's goroutine.
type draft struct {
	haproxy.Snapshot
	backends    []draftBackend
	checks      savedChecks
	authorities *certs.Authorities
	recorder    serveropts.Recorder
}

type draftBackend struct {
	haproxy.SavedBackend
	servers []haproxy.Server
	// options are the records of its servers, and hashesAddress is as in their specs.
	options       serveropts.Records
	hashesAddress bool
	// service is nil if no app asks for the backend. removed has the tasks that it no longer lists.
	service *desired.Service
	removed map[netip.AddrPort]memory.Server
}

// handOver gives the saver what has changed in HAProxy since the last call. It is called between passes.
func (w *worker) handOver(e desired.Evidence) {
	s, o := w.saver, w.haproxy.observed
	if s == nil || o == nil {
		return
	}
	// With no list, the servers would be saved without their checks.
	maySave := w.haproxy.isWorthSaving && e.HasList && o.Facts != nil
	switch {
	case maySave && o.Unsaved == nil:
		s.post(w.draftWhole(o))
	case maySave && len(o.Unsaved.Backends)+len(o.Unsaved.Entries) > 0:
		s.post(w.draftChanges(o))
	case s.last.Process.ID != o.Process.ID:
		s.post(newDraft(o))
	}
}

// handOverFarewell has an HAProxy that starts later not wait for this pacer, which is stopping.
func (w *worker) handOverFarewell() {
	d := &draft{Snapshot: w.saver.last}
	d.Entries = map[haproxy.Key]string{entry.BehindKey: ""}
	w.saver.post(d)
}

// newDraft returns one that only says which process runs.
func newDraft(o *observed.State) *draft {
	d := &draft{Snapshot: haproxy.Snapshot{Process: o.Process}}
	if o.Facts != nil {
		d.Layout, d.ConfigFiles = o.Facts.Entries, o.Facts.ConfigFiles
	}
	return d
}

func (w *worker) draftWhole(o *observed.State) *draft {
	d := newDraft(o)
	d.IsWhole, d.Entries, d.Certificates = true, maps.Clone(o.Entries), w.savedCertificates(o)
	w.saver.authorities = w.desired.Authorities
	for _, a := range w.desired.Authorities.All() {
		if a.Err == nil {
			d.Authorities = append(d.Authorities, haproxy.Certificate{Name: a.Name, PEM: a.PEM})
		}
	}
	d.LacksCertificates = !o.Process.Can.Certificates
	delete(d.Entries, entry.BehindKey)
	if w.saver.willCatchUp {
		d.Entries[entry.BehindKey] = "1"
	}
	w.saver.census = census{}
	w.draftBackends(d, o, slices.Collect(maps.Keys(o.Backends)))
	d.backends = slices.DeleteFunc(d.backends, func(b draftBackend) bool { return b.IsGone })
	o.Unsaved = observed.NewTouched()
	return d
}

func (w *worker) draftChanges(o *observed.State) *draft {
	d, backends := newDraft(o), o.Unsaved.Backends
	d.Entries = make(map[haproxy.Key]string, len(o.Unsaved.Entries))
	for key := range o.Unsaved.Entries {
		d.Entries[key] = o.Entries[key]
		if key.Table == haproxy.Owners {
			backends[key.Name] = true
		}
	}
	delete(d.Entries, entry.BehindKey) // That entry of a save does not follow HAProxy's.
	before := w.saver.census.checks(o.Process)
	w.draftBackends(d, o, slices.Collect(maps.Keys(backends)))
	if d.checks != before {
		return w.draftWhole(o)
	}
	o.Unsaved = observed.NewTouched()
	return d
}

func (w *worker) draftBackends(d *draft, o *observed.State, names []string) {
	serviceOfAlias := map[string]string{}
	for name, p := range w.progress {
		if p.alias != "" {
			serviceOfAlias[p.alias] = name
		}
	}
	for _, name := range names {
		backend, exists := o.Backends[name]
		owner := o.Owner(name)
		if owner == "" && app.IsServiceName(name) {
			owner = name // It is declared.
		}
		b := draftBackend{SavedBackend: haproxy.SavedBackend{Name: name, IsGone: !exists || owner == ""}}
		if !b.IsGone {
			b.Profile, b.servers = entry.OwnedProfile(o.Entries[haproxy.Owners.Key(name)]), slices.Clone(backend.Servers)
			b.service, b.removed = w.desired.Services[cmp.Or(serviceOfAlias[owner], owner)], maps.Clone(w.memory[owner].Servers)
			b.options, b.hashesAddress = o.OptionsOf(owner), o.NeedsAddressHash(cmp.Or(b.Profile.Balance, backend.Balance))
		}
		if o.NamesRules(name) {
			b.RulesID = backend.ID
		}
		w.saver.census.count(b)
		d.backends = append(d.backends, b)
	}
	d.checks, d.authorities = w.saver.census.checks(o.Process), w.saver.authorities
}

func (w *worker) savedCertificates(o *observed.State) (saved []haproxy.Certificate) {
	known, set := w.memory[app.GlobalScope].Certificates, w.desired.Certificates
	if set != nil {
		known = slices.Concat(known, w.withLastCopies(o).Lines(o.HostAuthorities()))
	}
	pemByUse := map[string][]byte{}
	for _, certificate := range known {
		pemByUse[certs.UseName(certificate.Name)] = certificate.PEM
	}
	for _, line := range o.Certificates {
		certificate := haproxy.FindCertificate(known, line.Name)
		// A pass that was stopped may have added a line, and not its host's record.
		if pem := pemByUse[certs.UseName(line.Name)]; certificate.PEM == nil && line.Hosts != nil && pem != nil {
			certificate = line
			certificate.PEM = pem
		}
		saved = append(saved, certificate)
	}
	slices.SortFunc(saved, func(a, b haproxy.Certificate) int { return cmp.Compare(a.Name, b.Name) })
	saved = slices.CompactFunc(saved, func(a, b haproxy.Certificate) bool { return a.Name == b.Name })
	if set != nil && o.HasDefault(set.Fallback) {
		saved = append(saved, set.DefaultCertificate())
	}
	return saved
}

// finish returns the snapshot, with the servers that take traffic.
func (d *draft) finish() *haproxy.Snapshot {
	d.Backends = make([]haproxy.SavedBackend, len(d.backends))
	for i, b := range d.backends {
		d.Backends[i] = b.SavedBackend
		tasks := b.service.TasksByAddress()
		isTaken := make(map[int]bool, len(b.servers))
		for _, server := range b.servers {
			if !server.IsServing() {
				continue
			}
			spec := d.savedServer(b, server, tasks)
			if spec.Verifies() && spec.Authority == "" { // HAProxy would not start.
				continue
			}
			// A server shares its slot with the one that replaces it, and HAProxy would not start with an id twice.
			for spec.ID != 0 && isTaken[spec.ID] {
				spec.ID = spec.UnknownNumber().In(spec.ID + 1)
			}
			isTaken[spec.ID] = true
			d.Backends[i].Servers = append(d.Backends[i].Servers, spec)
		}
	}
	return &d.Snapshot
}

// savedServer takes from the server's task the options that HAProxy does not report.
func (d *draft) savedServer(b draftBackend, server haproxy.Server, tasks map[netip.AddrPort]app.Task) haproxy.ServerSpec {
	task, isListed := tasks[server.Addr]
	if !isListed {
		task = b.removed[server.Addr].Task
	}
	isDeclared := b.Profile == app.Profile{}
	isSticky := b.Profile.Sticky || isDeclared && b.service != nil && b.service.Profile.Sticky
	var options app.ServerOptions
	if b.service != nil {
		options = b.service.Options
	}
	spec := haproxy.NewServerSpec(server.Name, server.Addr, task.Check, cmp.Or(task.Settings, haproxy.SettingsIn(server.ID, options)), isSticky)
	if spec.Verifies() {
		if authority, err := d.authorities.Find(spec.Options.Identity.Authority); err == nil {
			spec.Authority = authority.Name
		}
	}
	spec.Weight, spec.HashesAddress = server.Weight, b.hashesAddress
	spec.ID = d.savedID(b, server, &spec)
	if spec.Weight == haproxy.UnknownWeight {
		spec.Weight = cmp.Or(task.Weight, app.DefaultWeight)
	}
	// A check in a file runs from the start, so one that is stopped must be left out.
	if !server.CheckRunning || !d.checks.own {
		spec.Check = nil
	}
	takesPassiveCheck := isListed && task.Check == nil && !isDeclared && !b.Profile.HTTPCheck && b.service.Instances() != 1
	if takesPassiveCheck && d.checks.passive {
		spec.Check = new(haproxy.PassiveCheck)
	}
	spec.Recovery = b.service.RecoveryWith(spec.Check)
	// The next process must derive the cookie as this one has, or every session would move.
	if !d.Process.Can.SetCookies {
		spec.Cookie = ""
	}
	return spec
}

// savedID returns a server's own id, unless that stands for other options than those that are saved.
func (d *draft) savedID(b draftBackend, server haproxy.Server, spec *haproxy.ServerSpec) int {
	number := server.OptionsNumber()
	recorded, isKnown := b.options.Under(number)
	if server.ID == 0 || isKnown && number.Plain() == spec.PlainNumber() && recorded == d.recorder.Of(spec) {
		return server.ID
	}
	return spec.UnknownNumber().In(server.ID)
}

// maxPassivelySaved is the most servers that a save may have and still check the tasks that have no check of their own.
const maxPassivelySaved = 2000

// MaxSavedChecks returns how many health checks a save may have, for an HAProxy with so many file descriptors.
// HAProxy reserves one for each check in a file, and does not start without. So the checks get half of
// what its listeners and its fewest connections leave.
func MaxSavedChecks(descriptors int) int {
	const reserved = 512
	if descriptors == 0 {
		return math.MaxInt
	}
	return max(descriptors-reserved, 0) / 2
}

// savedChecks says which kinds of health check a save has.
type savedChecks struct{ own, passive bool }

// census counts the saved servers, and those of them whose apps have health checks.
type census struct {
	byBackend map[string]headcount
	headcount
}

type headcount struct{ servers, checked int }

func (c *census) count(b draftBackend) {
	last, now := c.byBackend[b.Name], headcount{servers: len(b.servers)}
	for task := range b.service.AllTasks {
		if task.Check != nil {
			now.checked = now.servers
			break
		}
	}
	c.servers += now.servers - last.servers
	c.checked += now.checked - last.checked
	if now.servers == 0 {
		delete(c.byBackend, b.Name)
	} else {
		lazy.Set(&c.byBackend, b.Name, now)
	}
}

func (c *census) checks(process haproxy.Process) savedChecks {
	limit := MaxSavedChecks(process.Descriptors)
	return savedChecks{own: c.checked <= limit, passive: process.Can.StartChecks && c.servers <= min(limit, maxPassivelySaved)}
}
