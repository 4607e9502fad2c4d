package route

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }

// The alphabet is small, so that matches overlap.
var (
	names     = []string{"a", "ab", "b", "a.b", "b.b", "ab.b", "a.a.b"}
	paths     = []string{"/", "/x", "/x/", "/xy"}
	addresses = []netip.Addr{{}, netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("::1")}
	appIDs    = []string{"/a", "/a/b"}
)

// sample is a match, with what it takes said in other terms than those of its key.
type sample struct {
	Match
	takes func(Request) bool
}

// samples has every match of the alphabet, from every constructor.
func samples(t testing.TB) (all []sample) {
	add := func(kind Kind, takes func(Request) bool) func(Route, error) {
		return func(r Route, err error) {
			if err != nil || r.Kind() != kind {
				t.Fatalf("%q is of kind %d, want %d: %v", r.Key(), r.Kind(), kind, err)
			}
			all = append(all, sample{r.Match, takes})
		}
	}
	byHost := func(takes func(sent, name, path string) bool) func(Request) bool {
		return func(r Request) bool {
			name, _, _ := strings.Cut(strings.ToLower(r.Host), ":")
			return r.Host != "" && takes(strings.ToLower(r.Host), strings.TrimSuffix(name, "."), strings.ToLower(r.Path))
		}
	}
	addHost := func(kind Kind, host string, takes func(sent, name string) bool) {
		for _, own := range paths {
			add(kind, byHost(func(sent, name, path string) bool { return takes(sent, name) && strings.HasPrefix(path, own) }))(ForHost(host, own))
			add(kind, byHost(func(sent, name, path string) bool { return takes(sent, name) && path == own }))(ForExactPath(host, own))
		}
	}
	addHost(OnAnyHost, AnyHost, func(_, _ string) bool { return true })
	for _, own := range names {
		isUnder := func(_, name string) bool {
			_, parent, _ := strings.Cut(name, ".")
			return parent == own
		}
		addHost(OnHost, own, func(_, name string) bool { return name == own })
		addHost(OnHostAndPort, own+":80", func(sent, _ string) bool { return sent == own+":80" })
		addHost(OnWildcard, "*."+own, isUnder)
		add(OnHost, byHost(func(_, name, _ string) bool { return name == own }))(ForPassthrough(own))
		for _, suffix := range []string{own, "." + own} {
			add(OnSuffix, byHost(func(_, name, _ string) bool { return strings.HasSuffix(name, suffix) }))(ForSuffix(suffix))
		}
		for _, prefix := range []string{own, own + ".", own + ":8"} {
			add(OnPrefix, byHost(func(sent, _, _ string) bool { return strings.HasPrefix(sent, prefix) }))(ForPrefix(prefix))
		}
	}
	for _, own := range paths {
		add(OnEveryHost, byHost(func(_, _, path string) bool { return strings.HasPrefix(path, own) }))(ForPath(own))
	}
	for _, port := range []uint16{1, 11} {
		add(OnPort, func(r Request) bool { return r.Local.Port() == port })(ForPort(netip.IPv4Unspecified(), port, false), nil)
		for _, addr := range addresses[1:] {
			add(OnAddressAndPort, func(r Request) bool { return r.Local == netip.AddrPortFrom(addr, port) })(ForPort(addr, port, true), nil)
		}
	}
	for _, id := range appIDs {
		add(OnAppID, func(r Request) bool { return strings.EqualFold(r.AppID, id) })(ForAppID(id))
	}
	return all
}

// requests has some for every sample, and for each way in which one sample takes more than another.
func requests() (all []Request) {
	for _, name := range names {
		for _, host := range []string{name, name + ".", name + ":80", name + ":81", name + ".:80", "C." + name, "c.c." + name, "c" + name, name + "c", name + ".c"} {
			for _, path := range paths {
				all = append(all, Request{Host: host, Path: path}, Request{Host: host, Path: strings.ToUpper(path) + "z"})
			}
		}
	}
	for _, addr := range addresses {
		all = append(all, Request{Local: netip.AddrPortFrom(addr, 1)}, Request{Local: netip.AddrPortFrom(addr, 11)})
	}
	return append(all, Request{AppID: "/A"}, Request{AppID: "/a/b"}, Request{AppID: "/ab"})
}

// anySample makes each kind as likely as another.
func anySample(t testing.TB) *rapid.Generator[sample] {
	var byKind [kinds][]sample
	for _, s := range samples(t) {
		byKind[s.kind] = append(byKind[s.kind], s)
	}
	return rapid.Custom(func(t *rapid.T) sample {
		return rapid.SampledFrom(rapid.SampledFrom(byKind[1:]).Draw(t, "kind")).Draw(t, "match")
	})
}

func TestAMatchTakesWhatItWasMadeFor(t *testing.T) {
	some, requests := anySample(t), requests()
	rapid.Check(t, func(t *rapid.T) {
		s := some.Draw(t, "match")
		for _, r := range requests {
			if s.Takes(r) != s.takes(r) {
				t.Fatalf("whether %s takes %+v: %v", s, r, s.Takes(r))
			}
		}
	})
}

func TestContainsAgreesWithTakes(t *testing.T) {
	some, samples, requests := anySample(t), samples(t), requests()
	rapid.Check(t, func(t *rapid.T) {
		inner := some.Draw(t, "inner")
		taken := slices.DeleteFunc(slices.Clone(requests), func(r Request) bool { return !inner.Takes(r) })
		for _, outer := range samples {
			missed := slices.IndexFunc(taken, func(r Request) bool { return !outer.Takes(r) })
			// A prefix with a port pins down a whole name, which Contains does not look into.
			isBeyondIt := inner.kind == OnPrefix && strings.Contains(inner.key, ":") && outer.kind != OnPrefix
			switch contains := outer.Contains(inner.Match); {
			case contains && missed >= 0:
				t.Fatalf("%s contains %s, but does not take %+v", outer, inner, taken[missed])
			case !contains && missed < 0 && !isBeyondIt:
				t.Fatalf("%s takes all requests of %s, but does not contain it", outer, inner)
			}
		}
	})
}

func TestWiderYieldsTheMatchesThatContainOne(t *testing.T) {
	some, samples := anySample(t), samples(t)
	rapid.Check(t, func(t *rapid.T) {
		m := some.Draw(t, "match").Match
		for kind := OnEveryHost; kind <= OnAnyHost; kind++ {
			wider := slices.Collect(m.Wider(kind))
			for i, w := range wider {
				if w.kind != kind || ParseHostKey(w.key) != w || !w.Contains(m) {
					t.Fatalf("%q is not a match of kind %d that contains %s", w.key, kind, m)
				}
				if i > 0 && (!w.Contains(wider[i-1]) || Compare(wider[i-1], w) >= 0) {
					t.Fatalf("%s comes after %s, and is not wider", w, wider[i-1])
				}
			}
			for _, other := range samples {
				if other.kind == kind && other.Contains(m) && !slices.Contains(wider, other.Match) {
					t.Fatalf("%s contains %s, and is not among %v", other, m, wider)
				}
			}
		}
	})
}

func TestAnIndexMissesNoMatchThatCovers(t *testing.T) {
	some, samples := rapid.SliceOfN(anySample(t), 1, 12), samples(t)
	rapid.Check(t, func(t *rapid.T) {
		var parts [2]Index
		held := map[Match]bool{}
		for i := range parts {
			for _, s := range some.Draw(t, "added") {
				parts[i].Add(s.Match)
				held[s.Match] = s.IsByHost()
			}
		}
		index := Union(&parts[0], &parts[1])
		for _, s := range some.Draw(t, "removed") {
			index.Remove(s.Match)
			delete(held, s.Match)
		}
		for _, s := range samples {
			found := slices.Collect(index.Covering(s.Match))
			for m, isByHost := range held {
				if isByHost && m.Covers(s.Match) && !slices.Contains(found, m) {
					t.Fatalf("%s covers %s, and is not among %v", m, s, found)
				}
			}
		}
	})
}

func TestAKeyIsParsedBackToItsMatch(t *testing.T) {
	name := rapid.StringMatching(`(\*|(\*\.)?[abB1_][a1_-]{0,2}(\.[ab1]{1,2}){0,2}(\.|:[0-9]{1,5})?)`)
	part, path := rapid.StringMatching(`[aB1._:-]{1,5}`), rapid.StringMatching(`(/(x|Y|:|~|\.|%2f|/|~beg~|~end~){0,4})?`)
	addr := rapid.SampledFrom(append([]netip.Addr{netip.IPv6Unspecified(), netip.MustParseAddr("::ffff:127.0.0.2"), netip.MustParseAddr("::1%lo")}, addresses...))
	rapid.Check(t, func(t *rapid.T) {
		name, part, path := name.Draw(t, "name"), part.Draw(t, "part"), path.Draw(t, "path")
		parsedBy := func(parse func(string) Match) func(Route, error) {
			return func(r Route, err error) {
				if err == nil && parse(r.Key()) != r.Match {
					t.Fatalf("%#v is parsed as %#v", r.Match, parse(r.Key()))
				}
			}
		}
		parsedBy(ParseHostKey)(ForHost(name, path))
		parsedBy(ParseHostKey)(ForExactPath(name, path))
		parsedBy(ParseHostKey)(ForPassthrough(name))
		parsedBy(ParseHostKey)(ForPath(path))
		parsedBy(ParseHostKey)(ForSuffix(part))
		parsedBy(ParseHostKey)(ForPrefix(part))
		parsedBy(ParsePortKey)(ForPort(addr.Draw(t, "address"), rapid.Uint16().Draw(t, "port"), false), nil)
		parsedBy(ParseAppIDKey)(ForAppID(part))
	})
}

func TestCompareIsATotalOrder(t *testing.T) {
	some := rapid.SliceOfN(anySample(t), 3, 20)
	rapid.Check(t, func(t *rapid.T) {
		sorted := some.Draw(t, "matches")
		slices.SortFunc(sorted, func(a, b sample) int { return Compare(a.Match, b.Match) })
		sorted = slices.CompactFunc(sorted, func(a, b sample) bool { return a.Match == b.Match })
		for i, a := range sorted {
			for j, b := range sorted {
				if got := Compare(a.Match, b.Match); cmp.Compare(got, 0) != cmp.Compare(i, j) {
					t.Fatalf("%s and %s compare as %d in %v", a, b, got, sorted)
				}
			}
		}
	})
}

// FuzzMatch is of any text, as an operator can put any key in a map, and a URL can have any host.
func FuzzMatch(f *testing.F) {
	for _, seed := range [][3]string{
		{"a.b/x?", "A.b.:80", "/x"}, {"", "", ""}, {"~", "~", "?"}, {SuffixKey, ".", "x"}, {PrefixKey + "/", ":", "/"},
		{"::1:80", "[::1]:80", "//"}, {":", "a/b", "\xff"}, {"~.", "*.a", ""},
	} {
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, key, host, path string) {
		request := Request{Host: host, Path: path}
		matches := []Match{{}, ParseHostKey(key), ParsePortKey(key), ParseAppIDKey(key), request.Match(), Request{AppID: host}.Match()}
		var index Index
		for _, m := range matches {
			index.Add(m)
		}
		for _, m := range matches {
			m.Listener()
			_ = []any{m.Kind().String(), m.Host(), m.Path(), m.AsPrefix().String(), Route{Match: m}.String(), m.Takes(request)}
			_ = []any{slices.Collect(index.Covering(m)), index.SharingPaths(m)}
			for kind := range kinds {
				for wider := range m.Wider(kind) {
					_ = wider.String()
				}
			}
			for _, other := range matches {
				_ = []any{m.Contains(other), m.Covers(other), m.SharesPaths(other)}
				if (Compare(m, other) == 0) != (m == other) {
					t.Errorf("%#v and %#v compare as %d", m, other, Compare(m, other))
				}
			}
		}
	})
}
