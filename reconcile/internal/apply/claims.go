package apply

import (
	"strings"

	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/sorted"
	"github.com/pacer/pacer/reconcile/route"
)

// claims holds the routes by host that a backlog adds. The zero value is empty.
type claims struct {
	matches []route.Match
	// byKind has an index for each kind that has been asked about.
	byKind map[route.Kind]claimIndex
}

// claimIndex has the keys that the first so many matches have as one kind.
type claimIndex struct {
	keys  sorted.Set[string]
	count int
}

func (c *claims) add(m route.Match) {
	if m.IsByHost() {
		c.matches = append(c.matches, m)
	}
}

// hasOneWithin reports whether a match contains any of the routes.
func (c *claims) hasOneWithin(wider route.Match) bool {
	index := c.byKind[wider.Kind()]
	for _, m := range c.matches[index.count:] {
		if narrowest, exists := m.As(wider.Kind()); exists {
			index.keys = index.keys.With(narrowest.Key(), strings.Compare)
		}
	}
	index.count = len(c.matches)
	lazy.Set(&c.byKind, wider.Kind(), index)
	for key := range index.keys.From(wider.Key(), strings.Compare) {
		return strings.HasPrefix(key, wider.Key())
	}
	return false
}
