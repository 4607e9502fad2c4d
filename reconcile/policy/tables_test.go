package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestADenyTableRefusesWhatAnyOfItsRulesDoes(t *testing.T) {
	paths := rapid.SampledFrom([]string{"/", "/a", "/a/", "/a/b", "/ab", "/b"})
	addresses := rapid.Custom(func(t *rapid.T) netip.Addr {
		return netip.AddrFrom4([4]byte{127, 0, 0, rapid.ByteMax(40).Draw(t, "host")})
	})
	lists := rapid.SliceOfN(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netip.Prefix {
		return netip.PrefixFrom(addresses.Draw(t, "address"), rapid.IntRange(26, 32).Draw(t, "bits")).Masked()
	}), 1, 3), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		denials := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Denial {
			return Denial{paths.Draw(t, "path"), rapid.Bool().Draw(t, "exact"), lists.Draw(t, "in"), lists.Draw(t, "not in")}
		}), 1, 4).Draw(t, "denials")
		table, err := Deny.Parse("", Port{Items: new(int), Templates: Templates{Denials: denials}})
		if err != nil {
			t.Fatal(err)
		}
		path, client := paths.Draw(t, "request"), addresses.Draw(t, "client")
		has := func(list []netip.Prefix) bool {
			return slices.ContainsFunc(list, func(prefix netip.Prefix) bool { return prefix.Contains(client) })
		}
		want := slices.ContainsFunc(denials, func(d Denial) bool {
			isInAll := !slices.ContainsFunc(d.In, func(list []netip.Prefix) bool { return !has(list) })
			return (path == d.Path || !d.IsExact && strings.HasPrefix(path, d.Path)) && isInAll && !slices.ContainsFunc(d.NotIn, has)
		})
		list := table.LookUp(plainPath(path))
		if got := list != "" && table.LookUp(fmt.Sprintf("%s%X", list, client.As16())) != passes; got != want {
			t.Fatalf("denied: %t, want %t", got, want)
		}
	})
}

func TestEverySpellingOfAPathMeetsItsRate(t *testing.T) {
	limits, err := RateLimit.Parse("/a/login 1/m || 100/s || /other 9/s", Port{Items: new(int)})
	if err != nil {
		t.Fatal(err)
	}
	slashes := rapid.SampledFrom([]string{"/", "//", "/./", "/x/../", `/\`, "/%2F", "/%252f", "/;a=b/", "/x%2Fy/%2e%2E/"})
	rapid.Check(t, func(t *rapid.T) {
		var path string
		for _, char := range "/a/login" {
			spellings := rapid.SampledFrom([]string{string(char), strings.ToUpper(string(char)), fmt.Sprintf("%%%x", char)})
			if char == '/' {
				spellings = slashes
			}
			path += spellings.Draw(t, "character")
		}
		if got := rateAt(limits, plainPath(path)); got.path != "/a/login" {
			t.Fatalf("%s counts towards %s", path, got.path)
		}
	})
}

func TestPackedTextsComeBack(t *testing.T) {
	var texts []string
	for _, length := range []int{1, 239, 240, 255, 256, 2287, 2288, MaxHeaderBytes} {
		texts = append(texts, strings.Repeat("x", length))
	}
	if got := unpack(pack(texts) + "\x00"); !slices.Equal(got, texts) {
		t.Errorf("%d texts came back as %d, or with other lengths", len(texts), len(got))
	}
}
