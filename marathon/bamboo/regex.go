package bamboo

import (
	"errors"
	"regexp/syntax"
	"strings"
	"unicode"
)

// These stand for ^, $, ., .* and all else in what a regular expression spells. No route can hold them.
const (
	atBegin  = "\x01"
	atEnd    = "\x02"
	anyChar  = "\x03"
	anything = "\x04"
	tooMany  = "\x05"
)

const (
	maxRegex     = 1024
	maxSpellings = 256
)

// unfold turns a regular expression that is only a list in disguise, such as ^/(api|docs)/, into
// plain patterns. It returns an error unless they match all that the expression does.
func unfold(expression string) (patterns []pattern, loss error) {
	tooRich := errors.New("the regular expression is more than a short list of names")
	if len(expression) > maxRegex {
		return nil, tooRich
	}
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, tooRich
	}
	for _, text := range spell(tree) {
		text, begins := strings.CutPrefix(text, atBegin)
		text, ends := strings.CutSuffix(text, atEnd)
		text, openBegin := strings.CutPrefix(text, anything)
		text, openEnd := strings.CutSuffix(text, anything)
		p := pattern{substring, strings.ReplaceAll(text, anyChar, ".")}
		begins, ends = begins && !openBegin, ends && !openEnd
		switch {
		case hasControl(p.text):
			loss = tooRich
			continue
		case begins && ends:
			p.method = whole
		case begins:
			p.method = prefix
		case ends:
			p.method = suffix
		}
		patterns = append(patterns, p)
		if p.text != text {
			loss = errors.New(`a bare "." is matched only as a dot`)
		}
	}
	return patterns, loss
}

// spell lists the texts that an expression matches, as far as they are few.
func spell(re *syntax.Regexp) (all []string) {
	switch re.Op {
	case syntax.OpEmptyMatch:
		all = []string{""}
	case syntax.OpBeginText:
		all = []string{atBegin}
	case syntax.OpEndText:
		all = []string{atEnd}
	case syntax.OpAnyCharNotNL:
		all = []string{anyChar}
	case syntax.OpStar:
		if re.Sub[0].Op == syntax.OpAnyCharNotNL {
			all = []string{anything}
		}
	case syntax.OpLiteral:
		if text := string(re.Rune); !hasControl(text) {
			all = []string{text}
		}
	case syntax.OpCharClass:
		all = spellClass(re.Rune)
	case syntax.OpCapture:
		all = spell(re.Sub[0])
	case syntax.OpQuest:
		all = append(spell(re.Sub[0]), "")
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			all = append(all, spell(sub)...)
		}
	case syntax.OpConcat:
		all = []string{""}
		for _, sub := range re.Sub {
			all = join(all, spell(sub))
		}
	}
	if len(all) == 0 || len(all) > maxSpellings {
		return []string{tooMany}
	}
	return all
}

// spellClass takes pairs of a first and a last character.
func spellClass(ranges []rune) (all []string) {
	for i := 0; i < len(ranges); i += 2 {
		for char := ranges[i]; char <= ranges[i+1]; char++ {
			all = append(all, string(char))
			if unicode.IsControl(char) || len(all) > maxSpellings {
				return nil
			}
		}
	}
	return all
}

func join(heads, tails []string) (all []string) {
	if len(heads)*len(tails) > maxSpellings {
		return nil
	}
	for _, head := range heads {
		for _, tail := range tails {
			all = append(all, head+tail)
		}
	}
	return all
}

// anchoredPrefix returns the text that every match of an expression begins with, or "".
func anchoredPrefix(expression string) string {
	tree, err := syntax.Parse(expression[:min(len(expression), maxRegex)], syntax.Perl)
	if err != nil || len(expression) > maxRegex || tree.Op != syntax.OpConcat || tree.Sub[0].Op != syntax.OpBeginText || tree.Sub[1].Op != syntax.OpLiteral {
		return ""
	}
	return string(tree.Sub[1].Rune)
}
