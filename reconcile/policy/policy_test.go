package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }

func TestEachPolicyIsComplete(t *testing.T) {
	for _, p := range All() {
		if !regexp.MustCompile(`^[a-z]+(-[a-z]+)*$`).MatchString(string(p.Name)) || Named(p.Name) != p || p.Label != "" && ForLabel(p.Label) != p {
			t.Errorf("%q needs a plain name and a label of its own", p.Name)
		}
		// A rule looks for a name and its "|" anywhere in the binding.
		if slices.ContainsFunc(All(), func(other *Policy) bool { return other != p && strings.HasSuffix(string(other.Name), string(p.Name)) }) {
			t.Errorf("%q is the end of another policy's name", p.Name)
		}
		if p.Effect == "" || p.Rules == (Rules{}) || len(p.Examples) == 0 {
			t.Errorf("%s lacks its effect, its rules or an example", p.Name)
		}
		if p.RefusesClients && !p.Restricts {
			t.Errorf("%s refuses clients, so it restricts access", p.Name)
		}
		for _, example := range p.Examples {
			if _, err := p.Parse(example.Value, Port{Second: example.Second, Items: new(int)}); err != nil && !errors.Is(err, ErrOff) {
				t.Errorf("%s=%s: %v", p.Label, example.Value, err)
			}
		}
	}
}

// HAProxy takes the lines of one name for alternatives, so a second policy's would change the first's condition.
func TestNoTwoPoliciesShareAnACL(t *testing.T) {
	owners := map[string]*Policy{}
	for _, p := range All() {
		for _, found := range regexp.MustCompile(`(?m)^ +acl (\S+)`).FindAllStringSubmatch(fmt.Sprint(p.Rules), -1) {
			if owner := owners[found[1]]; owner != nil && owner != p {
				t.Errorf("%s and %s both define %s", owner.Name, p.Name, found[1])
			}
			owners[found[1]] = p
		}
	}
	if len(owners) == 0 {
		t.Error("no ACL was found")
	}
}

func TestAnAllowListTakesExactlyItsRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		bytes := rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "address")
		base, _ := netip.AddrFromSlice(bytes)
		prefix := netip.PrefixFrom(base, rapid.IntRange(0, 8*size).Draw(t, "bits"))
		list := AllowList(prefix)
		for bit := range 8 * size {
			flipped := slices.Clone(bytes)
			flipped[bit/8] ^= 0x80 >> (bit % 8)
			client, _ := netip.AddrFromSlice(flipped)
			if isTaken := list.Takes(fmt.Sprintf("%X", client.As16())); isTaken != (bit >= prefix.Bits()) {
				t.Fatalf("%s in %s: %v", client, prefix, isTaken)
			}
		}
		if back := AllowList(Settings{Allow.Name: list}.AllowedRanges()...); !back.Equal(list) {
			t.Fatalf("%v is read back as %v", list, back)
		}
	})
}

// Whatever a policy accepts must be safe to send to HAProxy.
func FuzzParse(f *testing.F) {
	for _, p := range All() {
		for _, example := range p.Examples {
			f.Add(example.Value, example.Second)
		}
	}
	f.Add("/a|b;shutdown frontend x", "")
	f.Fuzz(func(t *testing.T, text, second string) {
		for _, p := range All() {
			setting, err := p.Parse(text, Port{Hosts: []string{"a.test"}, Second: second, Items: new(int)})
			if err != nil {
				continue
			}
			if err := (Settings{p.Name: setting}).Check(); err != nil {
				t.Errorf("%s takes %q: %v", p.Name, text, err)
			}
		}
	})
}
