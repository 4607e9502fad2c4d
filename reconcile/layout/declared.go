package layout

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// An operator's *.cfg file is read by HAProxy, so its backends start with no server: no other file
// can add to a section. A *.declared file is copied into the warm state instead, with the servers.
const declaredExtension = ".declared"

const (
	// declaredHeading begins the copy of each such file.
	declaredHeading = "\n# Copied from "
	// ownMark ends the server lines that pacer has added to a copy.
	ownMark = " # pacer"
)

var (
	declaration = regexp.MustCompile(`(?m)^[ \t]*(?:backend|listen)[ \t]+["']?([\w.:-]+)`)
	serverLine  = regexp.MustCompile(`(?m)^[ \t]*server[ \t]+["']?([\w.:-]+)`)
	// Only an id of ten digits names access rules.
	rulesIDLine = regexp.MustCompile(`^[ \t]*id[ \t]+["']?([0-9]{10})\b`)
)

// configFiles lists the configuration files that pacer does not keep, with a stamp that changes
// when one of them does.
func configFiles(dir string) (files []string, stamp string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); ext != ".cfg" && ext != declaredExtension || name == backendsLink || strings.HasPrefix(name, ".") {
			continue
		}
		file := filepath.Join(dir, name)
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			files = append(files, file)
			stamp += fmt.Sprintln(name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return files, stamp, err
}

// takeDeclared gives way to the operator's backends, as HAProxy would not start with one defined
// twice, and copies the *.declared files. If that leaves any servers out, HAProxy does not start filled.
func (s *state) takeDeclared(configs []string) error {
	var copies bytes.Buffer
	leftOut := maps.Clone(s.declared)
	for _, file := range configs {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		found := declaration.FindAllSubmatchIndex(text, -1)
		isCopied := filepath.Ext(file) == declaredExtension
		if isCopied {
			s.dropOutdatedServers(text, found)
			fmt.Fprintf(&copies, "%s%q\n", declaredHeading, filepath.Base(file))
			s.copyWithServers(&copies, text, found)
		}
		for _, at := range found {
			name := string(text[at[2]:at[3]])
			if leftOut[name] = s.serversOf(name); isCopied {
				delete(leftOut, name)
			}
			s.dropBackend(name)
		}
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(leftOut)), serverLine.MatchString) {
		delete(s.tables[haproxy.Checks], entry.FilledKey.Name)
	}
	s.copies = copies.Bytes()
	return nil
}

// dropOutdatedServers empties each backend that no longer has the id of the rules that its servers are under.
// HAProxy would otherwise start by serving the app without them. It does not start filled then.
func (s *state) dropOutdatedServers(text []byte, backends [][]int) {
	ids := parseRulesIDs(text)
	for _, at := range backends {
		name := string(text[at[2]:at[3]])
		isOutdated := s.rulesIDs[name] != 0 && !app.NamesSameRules(s.rulesIDs[name], ids[name])
		if isOutdated && serverLine.MatchString(s.declared[name]) {
			delete(s.declared, name)
			delete(s.tables[haproxy.Checks], entry.FilledKey.Name)
		}
	}
}

// parseRulesIDs returns the id of each declared backend that names access rules with it.
func parseRulesIDs(text []byte) map[string]int {
	ids, name := map[string]int{}, ""
	for line := range strings.Lines(string(text)) {
		if match := declaration.FindStringSubmatch(line); match != nil {
			name = match[1]
		} else if match := rulesIDLine.FindStringSubmatch(line); match != nil {
			ids[name], _ = strconv.Atoi(match[1])
		}
	}
	return ids
}

// copyWithServers puts each backend's servers straight after its first line. No default-server line
// applies to them there, just as none applies to a server that is added at run time.
func (s *state) copyWithServers(out *bytes.Buffer, text []byte, backends [][]int) {
	text, copied := append(slices.Clip(text), '\n'), 0
	for i, at := range backends {
		body, end := at[1]+bytes.IndexByte(text[at[1]:], '\n')+1, len(text)
		if i+1 < len(backends) {
			end = backends[i+1][0]
		}
		out.Write(text[copied:body])
		copied = body
		taken := map[string]bool{}
		for _, match := range serverLine.FindAllSubmatch(text[body:end], -1) {
			taken[string(match[1])] = true
		}
		for line := range strings.Lines(s.serversOf(string(text[at[2]:at[3]]))) {
			if match := serverLine.FindStringSubmatch(line); match != nil && !taken[match[1]] {
				taken[match[1]] = true
				out.WriteString(strings.TrimSuffix(line, "\n") + ownMark + "\n")
			}
		}
	}
	out.Write(text[copied:])
}

// serversOf includes the servers of a backend that pacer had made, which a newly declared one takes over.
func (s *state) serversOf(backend string) string { return s.declared[backend] + s.backends[backend] }

// parseCopies returns the server lines that pacer has added to each declared backend.
func parseCopies(text []byte) sections {
	servers, name := sections{}, ""
	for line := range strings.Lines(string(text)) {
		if match := declaration.FindStringSubmatch(line); match != nil {
			name = match[1]
		} else if server, isOurs := strings.CutSuffix(line, ownMark+"\n"); isOurs {
			servers[name] += "\n" + server
		}
	}
	return servers
}
