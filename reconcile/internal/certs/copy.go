package certs

import (
	"slices"
	"strings"
	"time"
)

// UseName returns the name of the [Use] that a line belongs to.
func UseName(line string) string {
	stem := strings.TrimSuffix(line, ".pem")
	digests := strings.LastIndexByte(stem, '.') + 1
	own, _, _ := strings.Cut(stem[digests:], "-")
	return stem[:digests] + own + ".pem"
}

// UseOfCopy makes a use again from pacer's copy of its pair, and the filters of its lines. It reports whether that could be done.
func UseOfCopy(name string, text []byte, filters [][]string, now time.Time) (Use, bool) {
	f := parseFile(text)
	if f.chain == nil || f.key == nil {
		return Use{}, false
	}
	use := Use{Pair: newPair(&f, f.chain, &f, now), Name: name}
	if slices.ContainsFunc(filters, func(filter []string) bool { return len(filter) == 0 }) {
		return use, true
	}
	words := slices.Concat(filters...)
	use.Hosts = slices.DeleteFunc(slices.Clone(use.Names), func(host string) bool { return !slices.Contains(words, host) })
	exclusions := slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, "!") })
	if len(use.Hosts) < len(use.Names) || len(exclusions) > 0 {
		use.Filter = slices.Concat(use.Hosts, exclusions)
	}
	return use, len(use.Hosts) > 0
}
