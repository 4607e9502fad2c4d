package certs

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/order"
)

// Use is the part that a pair plays.
type Use struct {
	*Pair
	// Name is its name in HAProxy. It is empty if others have taken all of its names.
	Name string
	// Hosts are the names that it serves, if those are not all of its names.
	Hosts []string
	// Rivals have taken the others.
	Rivals []*Pair
	// Filter is what follows its name on HAProxy's list, if anything must.
	Filter []string
}

// Choice says which certificate serves each name.
type Choice struct {
	Uses       []Use
	claims     map[string][]*Pair
	successors map[string][]string
	// copies are the uses whose files are bad or gone.
	copies []Use
}

// With adds the uses of some last good copies. They take no name from the others.
func (c Choice) With(copies []Use) Choice {
	c.Uses, c.copies = slices.Concat(c.Uses, copies), copies
	return c
}

// Choose gives each name to one certificate of each key type. Left to itself, HAProxy would take
// whichever it was given first, even if that has expired.
func Choose(pairs []*Pair) Choice {
	c := Choice{claims: map[string][]*Pair{}, successors: map[string][]string{}}
	for _, p := range pairs {
		for _, name := range p.Names {
			c.claims[name] = append(c.claims[name], p)
		}
	}
	for _, p := range pairs {
		use, won := Use{Pair: p}, []string{}
		for _, name := range p.Names {
			if winner := c.winner(p, name); winner == p {
				won = append(won, name)
			} else if !slices.Contains(use.Rivals, winner) {
				use.Rivals = append(use.Rivals, winner)
			}
		}
		switch filter := slices.Concat(won, c.exclusions(p, won)); {
		case use.Rivals == nil && len(filter) == len(won):
			use.Name = p.Prefix() + p.chainDigest + ".pem"
		case len(won) > 0:
			use.Name, use.Filter = p.Prefix()+Digest([]byte(p.chainDigest+strings.Join(filter, " ")))+".pem", filter
			if use.Rivals != nil {
				use.Hosts = won
			}
		}
		c.Uses = append(c.Uses, use)
		for _, file := range p.files {
			for _, successor := range append([]*Pair{p}, use.Rivals...) {
				c.successors[prefixOf(file)] = append(c.successors[prefixOf(file)], successor.Prefix())
			}
		}
	}
	return c
}

// winner returns the certificate that serves one of p's names in its place, or else p.
func (c Choice) winner(p *Pair, name string) *Pair {
	winner := p
	for _, rival := range c.claims[name] {
		// A twin of another key type is no rival, unless only it is valid.
		if (rival.KeyType == p.KeyType || rival.isValid() && !p.isValid()) && compare(rival, winner, name) > 0 {
			winner = rival
		}
	}
	if wildcard := wildcardFor(name); !winner.isValid() {
		for _, rival := range c.claims[wildcard] {
			if rival.isValid() && compare(rival, winner, wildcard) > 0 {
				winner = rival
			}
		}
	}
	return winner
}

// Replacing returns the prefixes of the files that last longer than a last good copy, if they have all of its names.
func (c Choice) Replacing(use Use) (prefixes []string) {
	for _, name := range use.served() {
		winner := c.winner(use.Pair, name)
		if !winner.isValid() || !winner.NotAfter.After(use.NotAfter) {
			return nil
		}
		prefixes = append(prefixes, winner.Prefix())
	}
	return prefixes
}

// exclusions keeps a wildcard that is not valid from the names that have a valid certificate of another
// key type, as HAProxy goes by the key type before it prefers an exact name. Each is "!" and a name.
func (c Choice) exclusions(p *Pair, won []string) (words []string) {
	if p.isValid() {
		return nil
	}
	isBetter := func(rival *Pair) bool { return rival.isValid() && rival.KeyType != p.KeyType }
	room := MaxPEM / 2 // The whole line must fit in one command.
	for _, name := range slices.Sorted(maps.Keys(c.claims)) {
		if slices.Contains(won, wildcardFor(name)) && slices.ContainsFunc(c.claims[name], isBetter) {
			if room -= len("! " + name); room >= 0 {
				words = append(words, "!"+name)
			}
		}
	}
	return words
}

// compare is positive if clients that ask for a name are better off with a than with b.
func compare(a, b *Pair, name string) int {
	return cmp.Or(
		order.Bools(a.isValid(), b.isValid()),
		order.Bools(slices.Contains(a.Names[:a.alternative], name), slices.Contains(b.Names[:b.alternative], name)),
		order.Bools(!a.isSelfIssued, !b.isSelfIssued),
		a.NotAfter.Compare(b.NotAfter),
		a.NotBefore.Compare(b.NotBefore),
		cmp.Compare(b.File, a.File),
	)
}

func wildcardFor(name string) string {
	_, parent, _ := strings.Cut(name, ".")
	return "*." + parent
}

// Covers reports whether there is a certificate for a host, or for a wildcard such as "*.example.com".
func (c Choice) Covers(host string) bool {
	isCopyFor := func(use Use) bool { return use.Covers(host) }
	return len(c.claims[host])+len(c.claims[wildcardFor(host)]) > 0 || slices.ContainsFunc(c.copies, isCopyFor)
}

// Covers is [Choice.Covers] for one pair.
func (p *Pair) Covers(host string) bool {
	return slices.Contains(p.Names, host) || slices.Contains(p.Names, wildcardFor(host))
}

// Prefix begins HAProxy's names for all versions of the pair's file.
func (p *Pair) Prefix() string { return prefixOf(p.File) }

// Successors takes the [Pair.Prefix] of a file, and returns that of each certificate that serves in its place.
func (c Choice) Successors(prefix string) []string { return c.successors[prefix] }

const (
	// Prefix begins HAProxy's name for each certificate on pacer's list.
	Prefix = "pacer-cert."
	// DefaultName is HAProxy's name for the default certificate. HAProxy cannot be told to make
	// another one the default, so this one is renewed in place.
	DefaultName = "pacer-default.pem"
	// BlankName is the file of a certificate for no host, which lets a listener start with no other.
	BlankName = "pacer-blank.pem"
	// DefaultKey names the entry of the checks map that holds the [Digest] of the default certificate.
	DefaultKey = "pacer/default-certificate"
)

// isOwnCopy reports whether pacer has written a file of this name. Reading it would keep a deleted certificate in use.
func isOwnCopy(name string) bool {
	return strings.HasPrefix(name, Prefix) || strings.HasPrefix(name, AuthorityPrefix) || name == DefaultName || name == BlankName
}

// Digest changes whenever text does.
func Digest(text []byte) string {
	digest := sha256.Sum256(text)
	return hex.EncodeToString(digest[:8])
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9-]`)

// prefixOf returns how HAProxy's names begin for all versions of a file or, if path ends in "/",
// for all files of a subfolder.
func prefixOf(path string) string {
	const longest = 200 // The whole name must be one that a file can have.
	name := unsafeInName.ReplaceAllString(path, "_")
	if name = Prefix + name[:min(len(name), longest)]; strings.HasSuffix(path, "/") {
		return name
	}
	return name + "."
}

// Refusal is HAProxy's reason for not taking a certificate. Sending it again would not help.
type Refusal string

func (r Refusal) Error() string { return "HAProxy refuses it: " + string(r) }

var refusalPattern = regexp.MustCompile(`(?i)(unable to (load|set|use)|inconsistencies between|no private key|can't load the payload)[^\n]{0,250}`)

// RefusalIn returns the [Refusal] in HAProxy's reply. It returns nil if the reply finds no fault with
// the certificate itself, as when another client has the certificates locked.
func RefusalIn(reply string) error {
	if reason := refusalPattern.FindString(reply); reason != "" {
		return Refusal(strings.TrimRight(reason, ". "))
	}
	return nil
}
