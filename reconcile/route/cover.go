package route

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// Covers reports whether a rule that marathon-lb has for m also applies to the requests of another match.
// That is [Match.Contains], except that marathon-lb compares a whole host as it is written.
func (m Match) Covers(other Match) bool { return m.kind.covers(other.kind) && m.Contains(other) }

func (k Kind) covers(other Kind) bool {
	return k == other || k == OnEveryHost || k == OnSuffix || k == OnPrefix
}

// Index speeds up the search for the matches that cover another, among many by host. The zero index is empty.
type Index struct {
	// lengths has, by kind, the [Match.lengthBit] of all that were ever added. It spares most lookups, as
	// [Match.Wider] yields a match for each byte of a key.
	lengths [kinds]uint64
	// listed has the paths on every host and the prefixes. They are few, and meet matches that they do not contain.
	listed map[Match]bool
}

func (m Match) lengthBit() uint64 { return 1 << (len(m.key) % 64) }

// Add takes any match, though only those by host are ever found.
func (x *Index) Add(m Match) {
	x.lengths[m.kind] |= m.lengthBit()
	if m.kind == OnEveryHost || m.kind == OnPrefix {
		lazy.Set(&x.listed, m, true)
	}
}

// Remove takes a match out.
func (x *Index) Remove(m Match) { delete(x.listed, m) }

// Union returns a new index with the matches of some others.
func Union(indexes ...*Index) *Index {
	union := &Index{listed: map[Match]bool{}}
	for _, x := range indexes {
		maps.Copy(union.listed, x.listed)
		for kind, lengths := range x.lengths {
			union.lengths[kind] |= lengths
		}
	}
	return union
}

// Covering yields each match of the index that covers m, and perhaps some that were never added. One entry
// cannot treat some of its hosts differently, so here every prefix covers a suffix or a wildcard.
func (x *Index) Covering(m Match) iter.Seq[Match] {
	return func(yield func(Match) bool) {
		for kind := OnEveryHost; kind <= OnAnyHost; kind++ {
			if x.lengths[kind] == 0 || !kind.covers(m.kind) {
				continue
			}
			for wider := range m.Wider(kind) {
				if x.lengths[kind]&wider.lengthBit() != 0 && !yield(wider) {
					return
				}
			}
		}
		if m.kind != OnSuffix && m.kind != OnWildcard {
			return
		}
		for other := range x.listed {
			if other.kind == OnPrefix && !yield(other) {
				return
			}
		}
	}
}

// SharingPaths returns, in order, the paths on every host that take some requests of a match by host.
func (x *Index) SharingPaths(m Match) (paths []Match) {
	for other := range x.listed {
		if other.kind == OnEveryHost && m.IsByHost() && m.SharesPaths(other) {
			paths = append(paths, other)
		}
	}
	slices.SortFunc(paths, func(a, b Match) int { return strings.Compare(a.key, b.key) })
	return paths
}
