package observed

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// HasOwnFrontend reports whether clients reach a service by a frontend that does not read pacer's maps.
func (o *State) HasOwnFrontend(service string) bool {
	if o.Facts == nil {
		return true
	}
	port, _ := strconv.ParseUint(strings.TrimPrefix(service, app.Prefix(service)), 10, 16)
	return o.Facts.IsOwnPort(int(port)) && !o.Facts.isServicePort(int(port))
}

// RulesFor returns the rules that the operator must enforce for a service.
func (o *State) RulesFor(s *app.Service) app.RuleSet {
	if s.Rules.All != s.Rules.Backend && o.HasOwnFrontend(s.Name) {
		return s.Rules.All
	}
	return s.Rules.Backend
}

// HasRulesID reports whether a service needs no id, or has a declared backend with the right one. The id for
// all rules always does, since the Data Plane API does not show an operator's frontends.
func (o *State) HasRulesID(s *app.Service) bool {
	rules := o.RulesFor(s)
	if rules.Digest == 0 {
		return true
	}
	names := func(some app.RuleSet) bool {
		return some.Digest != 0 && app.NamesSameRules(o.Backends[s.Name].ID, some.BackendID(s.Name))
	}
	return o.IsDeclared(s.Name) && (names(rules) || names(s.Rules.All))
}

// indexDeclared lists the declared backends by the [app.Prefix] of their names, in order.
func (o *State) indexDeclared() map[string][]string {
	index := map[string][]string{}
	for name := range o.Backends {
		if app.IsServiceName(name) && o.IsDeclared(name) {
			index[app.Prefix(name)] = append(index[app.Prefix(name)], name)
		}
	}
	for _, names := range index {
		slices.Sort(names)
	}
	return index
}

// NamesRules reports whether a backend's id says which rules it enforces.
func (o *State) NamesRules(backend string) bool { return o.Backends[backend].ID >= app.FirstRulesID }

// RulesIDs returns the ids of the backends that say which rules they enforce.
func (o *State) RulesIDs() (ids map[string]int) {
	for name, backend := range o.Backends {
		if o.NamesRules(name) {
			lazy.Set(&ids, name, backend.ID)
		}
	}
	return ids
}
