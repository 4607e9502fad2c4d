package layout

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
)

// An operator's *.cfg file is read by HAProxy, so its backends start with no server: no other file
// can add to a section. A *.declared file is copied into each save instead, with the servers.
const declaredExtension = ".declared"

const (
	// declaredHeading begins the copy of each such file.
	declaredHeading = "\n# Copied from "
	// declaredEnd follows the last copy, except in the save of an earlier release.
	declaredEnd = "\n# End of the copies\n"
	// ownMark ends the server lines that pacer has added to a copy.
	ownMark = " # pacer"
)

// declaredBackend is what pacer must know of a backend in an operator's file.
type declaredBackend struct {
	name string
	// bodyAt is where its second line begins in the file's text.
	bodyAt int
	// servers names the operator's own.
	servers map[string]bool
	// rulesID is its id, if that names access rules.
	rulesID          int
	hasDefaultServer bool
	// A cookie gets its values from the servers, unless it is dynamic and has a key.
	hasCookie, isDynamic, hasCookieKey bool
}

// sectionKeywords begin the sections of a configuration.
var sectionKeywords = strings.Fields(`acme backend cache crt-store defaults fcgi-app frontend global healthcheck http-errors listen
	log-forward log-profile mailers peers program resolvers ring traces userlist`)

// wordPattern matches a word, whose parts may be quoted or escaped, or else the quote that is never closed.
var wordPattern = regexp.MustCompile(`(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|[^\s"'\\#])+|["']|#.*`)

// splitLine returns the words of a line as HAProxy sees them, less their outer quotes.
func splitLine(line string) (words []string, hasOpenQuote bool) {
	for _, word := range wordPattern.FindAllString(line, -1) {
		switch {
		case word == `"` || word == "'":
			return words, true
		case word[0] != '#':
			words = append(words, strings.Trim(word, `"'`))
		}
	}
	return words, false
}

// parseBackends returns those of a configuration whose last line is complete.
func parseBackends(text string) (backends []declaredBackend) {
	var current *declaredBackend
	end := 0
	for line := range strings.Lines(text) {
		end += len(line)
		words, _ := splitLine(line)
		switch {
		case len(words) > 1 && (words[0] == "backend" || words[0] == "listen"):
			profile := app.ParseProfile(strings.TrimPrefix(words[len(words)-1], sectionPrefix))
			backends = append(backends, declaredBackend{name: words[1], bodyAt: end, servers: map[string]bool{}, hasCookieKey: profile.Sticky})
			current = &backends[len(backends)-1]
		case len(words) > 0 && slices.Contains(sectionKeywords, words[0]):
			current = nil
		case len(words) > 1 && current != nil:
			current.takeLine(words)
		}
	}
	return backends
}

func (b *declaredBackend) takeLine(words []string) {
	switch words[0] {
	case "server":
		b.servers[words[1]] = true
	case "id":
		if id, _ := strconv.Atoi(words[1]); id >= app.FirstRulesID {
			b.rulesID = id
		}
	case "default-server":
		b.hasDefaultServer = true
	case "cookie":
		b.hasCookie, b.isDynamic = true, slices.Contains(words[2:], "dynamic")
	case "dynamic-cookie-key":
		b.hasCookieKey = true
	}
}

// ignoredLines reports the lines of the operator's backends that HAProxy does not apply to pacer's servers.
func (c content) ignoredLines() (problems []app.Problem) {
	for _, f := range c.own {
		for _, backend := range f.backends {
			servers := c.serversOf(backend.name)
			if servers == "" {
				continue
			}
			if backend.hasDefaultServer {
				problems = append(problems, app.Problemf("", app.BackendLineIgnored,
					"%s in %q has a default-server line, which HAProxy does not apply to the servers that pacer adds: remove it, and set the options by the app's labels",
					backend.name, f.name))
			}
			hasValues := backend.isDynamic && backend.hasCookieKey || strings.Contains(servers, " cookie ")
			if backend.hasCookie && !hasValues {
				problems = append(problems, app.Problemf("", app.BackendLineIgnored,
					"%s in %q has a cookie, but its servers get no value for it: add \"dynamic\" to that line, and a line such as \"dynamic-cookie-key pacer\"",
					backend.name, f.name))
			}
		}
	}
	return problems
}

// These match the comments in an operator's text that would pass for pacer's.
var (
	likeAHeading = regexp.MustCompile(`(?m)^# (Copied from |End of the copies$)`)
	likeOwnMark  = regexp.MustCompile(`(?m)` + ownMark + `$`)
)

// textToCopy returns a *.declared file as it is saved. [parseCopies] gives back the same.
func textToCopy(text string) string {
	text = likeAHeading.ReplaceAllString(text, "#  $1")
	text = likeOwnMark.ReplaceAllString(text, "$0.")
	return strings.TrimRight(text, "\n") + "\n"
}

// cutCopies splits a saved file of backends into pacer's own part and the copies.
func cutCopies(saved string) (own, copies string) {
	before, rest, hasCopies := strings.Cut(saved, declaredHeading)
	if !hasCopies {
		return saved, ""
	}
	copies, after, _ := strings.Cut(rest, declaredEnd)
	return before + "\n" + after, declaredHeading + copies
}

// parseCopies returns the text of each *.declared file that has a copy.
func parseCopies(saved string) map[string]string {
	copies := map[string]string{}
	for _, part := range strings.Split(saved, declaredHeading)[1:] {
		quoted, withServers, _ := strings.Cut(part, "\n")
		var text strings.Builder
		for line := range strings.Lines(withServers) {
			if !strings.HasSuffix(line, ownMark+"\n") {
				text.WriteString(line)
			}
		}
		name, _ := strconv.Unquote(quoted)
		copies[name] = textToCopy(text.String())
	}
	return copies
}

// parseCopiedServers returns the servers that pacer has added to each backend of the copies.
func parseCopiedServers(copies string) map[string]declaredServers {
	found := map[string]declaredServers{}
	for _, backend := range parseBackends(copies) {
		servers := declaredServers{rulesID: backend.rulesID}
		var lines strings.Builder
		for line := range strings.Lines(copies[backend.bodyAt:]) {
			server, isOurs := strings.CutSuffix(line, ownMark+"\n")
			if !isOurs {
				break
			}
			lines.WriteString(server + "\n")
		}
		servers.lines = lines.String()
		found[backend.name] = servers
	}
	return found
}
