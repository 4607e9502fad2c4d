package certs

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }

// pick is HAProxy's choice among the lines of one type of key: the first with the name, or else with its wildcard.
func pick(lines []Line, name string) (Line, bool) {
	_, parent, _ := strings.Cut(name, ".")
	for _, word := range []string{name, "*." + parent} {
		for _, line := range lines {
			if slices.Contains(line.Filter, word) && !slices.Contains(line.Filter, "!"+name) {
				return line, true
			}
		}
	}
	return Line{}, false
}

// In any order of the lines, a client gets the same certificate as if no host asked, and its host's authority.
func TestEachNameMeetsItsOwnAuthority(t *testing.T) {
	names := []string{"a.x.test", "b.x.test", "*.x.test", "a.y.test", "*.y.test"}
	keyTypes := []string{"RSA", "ECDSA"}
	rapid.Check(t, func(t *rapid.T) {
		var pairs []*Pair
		for i := range rapid.IntRange(1, 4).Draw(t, "pairs") {
			pairs = append(pairs, &Pair{
				File: fmt.Sprint(i), Names: rapid.SliceOfNDistinct(rapid.SampledFrom(names), 1, 3, rapid.ID).Draw(t, "names"),
				KeyType: rapid.SampledFrom(keyTypes).Draw(t, "key"), Validity: rapid.SampledFrom([]Validity{Valid, Valid, Expired}).Draw(t, "validity"),
			})
		}
		asking := HostAuthorities(rapid.MapOf(rapid.SampledFrom(names), rapid.SampledFrom([]string{"one", "two", ""})).Draw(t, "asking"))
		choice := Choose(pairs)
		linesOf := func(asking HostAuthorities, keyType string) (all []Line) {
			byPair := choice.Lines(asking, nil)
			for _, p := range pairs {
				for _, line := range byPair[p] {
					if line.Filter == nil {
						line.Filter = p.Names
					}
					if line.Name = p.File; p.KeyType == keyType {
						all = append(all, line)
					}
				}
			}
			return rapid.Permutation(all).Draw(t, "order")
		}
		for _, keyType := range keyTypes {
			before, after := linesOf(nil, keyType), linesOf(asking, keyType)
			for _, name := range []string{"a.x.test", "b.x.test", "c.x.test", "a.y.test", "c.y.test"} {
				was, wasServed := pick(before, name)
				is, isServed := pick(after, name)
				if isServed != wasServed || is.Name != was.Name || isServed && is.Authority != asking[Covering(asking, name)] {
					t.Fatalf("%s gets %+v for %s, and got %+v", name, is, keyType, was)
				}
			}
		}
	})
}
