package template

import (
	"cmp"
	"slices"
	"strings"
)

// This file finds the requests that a line for port 80 or 443 may turn away, though the line is not
// understood. It drops each term of a condition that it cannot read, which can only add requests.

// Span is some requests, by host and by path. The zero value is all of them.
type Span struct {
	Match
	// Path, if set, is a prefix that the template spells out. The caller must check it.
	Path string
}

// Protected returns the requests that the lines of some routing templates may turn away.
func Protected(texts []string) (spans []Span) {
	lines, acls := splitLines(hostACL+pathACL+strings.Join(texts, "\n")), map[string][]Span{}
	for _, l := range lines {
		if args, isACL := match([]string{"acl", "*", "..."}, l.words); isACL {
			acls[args[0]] = append(acls[args[0]], spansOfTest(args[1:])...)
		}
	}
	for _, l := range lines {
		if l.isOdd || l.hidesLines() {
			spans = append(spans, Span{})
		} else if describe(l, inRouting).Covers {
			spans = append(spans, spansOfRule(l.words, acls)...)
		}
		if len(spans) > maxMatches {
			return []Span{{}}
		}
	}
	return spans
}

// spansOfTest reads what follows an ACL's name.
func spansOfTest(words []string) (spans []Span) {
	for _, m := range parseTest(words) {
		spans = append(spans, Span{Match: m})
	}
	if spans == nil && len(words) > 1 && (words[0] == "path_beg" || words[0] == "path") {
		for _, word := range words[1:] {
			if strings.HasPrefix(word, "/") {
				prefix, _, _ := strings.Cut(word, "{")
				spans = append(spans, Span{Path: prefix})
			} else if word != "-i" {
				return []Span{{}}
			}
		}
	}
	if spans == nil {
		return []Span{{}}
	}
	return spans
}

func spansOfRule(words []string, acls map[string][]Span) (spans []Span) {
	at, all := slices.Index(words, "if"), []Span{{}}
	if at < 0 || slices.Contains(words, "unless") {
		return all
	}
	isNegated := false
	for words = words[at+1:]; len(words) > 0; words = words[1:] {
		word := strings.TrimLeft(words[0], "!")
		isNegated = isNegated || word != words[0]
		term := acls[word]
		switch end := slices.Index(words, "}"); {
		case word == "":
			continue
		case word == "||" || strings.EqualFold(word, "or"):
			spans, all, term = append(spans, all...), []Span{{}}, nil
		case word == "{" && end > 0:
			term, words = spansOfTest(words[1:end]), words[end:]
		}
		if !isNegated && term != nil && len(all)*len(term) <= maxMatches {
			all = narrow(all, term)
		}
		isNegated = false
	}
	return append(spans, all...)
}

// narrow gives each span the host and the path of each of a term's, where it has none of its own.
func narrow(spans, term []Span) (narrowed []Span) {
	for _, span := range spans {
		for _, other := range term {
			next := span
			next.By, next.Host = cmp.Or(span.By, other.By), cmp.Or(span.Host, other.Host)
			if !span.ByPath && span.Path == "" {
				next.ByPath, next.Path = other.ByPath, other.Path
			}
			if !slices.Contains(narrowed, next) {
				narrowed = append(narrowed, next)
			}
		}
	}
	return narrowed
}
