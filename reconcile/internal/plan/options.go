package plan

import (
	"maps"
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/serveropts"
)

// HAProxy can change few of a server's options, and reports few. So pacer records each set of them that a service
// uses, under the number in its servers' ids, and replaces a server whose set differs from its task's.

// serviceOptions is about the service that is being planned.
type serviceOptions struct {
	recorder serveropts.Recorder
	// records are those that HAProxy has once the steps so far are sent.
	records serveropts.Records
	// inUse has the numbers of the servers that exist or are planned. It is nil until a server is added.
	inUse map[haproxy.OptionsNumber]bool
}

// specOf returns the server that an endpoint should have, but for its id and weight.
func (p *planner) specOf(s *desired.Service, b placement, e *endpoint, name string) haproxy.ServerSpec {
	spec := haproxy.NewServerSpec(name, e.addr, e.check, e.settings, s.Profile.Sticky)
	spec.HashesAddress = p.observed.NeedsAddressHash(b.profile.Balance)
	spec.Authority = p.authorityOf(e.settings)
	return spec
}

// hasOtherOptions reports whether a server that has a number was made with other options than its task needs.
func (p *planner) hasOtherOptions(s *desired.Service, b placement, e *endpoint, server haproxy.Server) bool {
	can, spec, number := p.observed.Process.Can, p.specOf(s, b, e, server.Name), server.OptionsNumber()
	if number.Plain() != spec.PlainNumber() {
		return true
	}
	wanted := p.options.recorder.Of(&spec)
	has, isKnown := p.options.records.Under(number)
	if p.observed.Facts == nil && !isKnown {
		// With no map to record them in, the number that the options would get has to do.
		has, isKnown = wanted, number == p.options.records.NumberFor(&spec, wanted, isNeverBarred)
	}
	if !isKnown {
		return len(p.options.records) < spec.OptionSets()
	}
	// A file cannot hold a stopped check, so a server from the warm folder may lack its own. It will
	// do until that check is to run.
	if can.StopChecks && !server.CheckRunning && !server.CheckStopped {
		has.Check = ""
	}
	lacksOnlyCheck := has == serveropts.Record{Other: wanted.Other}
	return has != wanted && (!lacksOnlyCheck || can.StartChecks && p.checkSuits(s, b, e))
}

func isNeverBarred(haproxy.OptionsNumber) bool { return false }

// numberOptions returns the number for a new server, and the steps that record its options if they are new. The
// sets that no server has any more go then, and not before, so that an app which restarts changes no entry.
func (p *planner) numberOptions(service string, e *endpoint, spec *haproxy.ServerSpec) (haproxy.OptionsNumber, []Step) {
	options := &p.options
	record := options.recorder.Of(spec)
	if p.observed.Facts == nil || !p.observed.Process.Can.AddOptions { // The latter makes a server with no id.
		return options.records.NumberFor(spec, record, isNeverBarred), nil
	}
	if options.inUse == nil {
		options.inUse = p.numbersInUse(service)
	}
	number := options.records.NumberFor(spec, record, func(n haproxy.OptionsNumber) bool {
		_, isKnown := options.records.Under(n)
		// A server can share its slot with the one that it replaces only under another number.
		return options.inUse[n] && !isKnown || e.outdated != nil && e.outdated.OptionsNumber() == n
	})
	options.inUse[number] = true
	if _, isKnown := options.records.Under(number); isKnown {
		return number, nil
	}
	var steps []Step
	for _, unused := range slices.Sorted(maps.Keys(options.records)) {
		if !options.inUse[unused] {
			delete(options.records, unused)
			steps = append(steps, Step{Phase: PhaseAdd, Verb: haproxy.DeleteEntry, Key: entry.OptionsKey(service, unused)})
		}
	}
	if number.HasEntry() {
		options.records = options.records.With(number, record)
		steps = append(steps, Step{PhaseAdd, haproxy.AddEntry, entry.OptionsKey(service, number), record.String()})
	}
	return number, steps
}

func (p *planner) numbersInUse(service string) map[haproxy.OptionsNumber]bool {
	inUse := map[haproxy.OptionsNumber]bool{}
	for _, backend := range p.observed.BackendsOf(service) {
		for _, server := range p.observed.Backends[backend].Servers {
			inUse[server.OptionsNumber()] = true
		}
	}
	return inUse
}
