package reconcile

import (
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// namesRules reports whether a backend's id says which rules it enforces.
func (o *observed) namesRules(backend string) bool { return o.backends[backend].ID >= app.FirstRulesID }

// rulesIDs returns the ids of the backends that say which rules they enforce.
func (o *observed) rulesIDs() (ids map[string]int) {
	for name, backend := range o.backends {
		if o.namesRules(name) {
			lazy.Set(&ids, name, backend.ID)
		}
	}
	return ids
}
