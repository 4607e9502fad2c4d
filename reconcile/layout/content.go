package layout

import (
	"cmp"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

const backendsFile = "backends.cfg"

// The keys of the blocks that are neither a backend nor an entry.
const (
	// headKey is for what begins a file, or is all of it.
	headKey = ""
	// copiesKey is for the copies of all *.declared files, which must stay in order.
	copiesKey = " copies"
)

// content is what one save holds: the state of an HAProxy, fitted to the operator's files.
type content struct {
	*state
	*sources
}

// fileContent is a file as blocks of whole lines. After the first, their order does not matter.
type fileContent struct {
	keys iter.Seq[string]
	// text is empty for a block that the file does not have.
	text func(key string) string
	// isSecret reports whether a block is one.
	isSecret func(key string) bool
}

// hasSecret reports whether any of some blocks is a secret.
func (f fileContent) hasSecret(keys iter.Seq[string]) bool {
	if f.isSecret == nil {
		return false
	}
	for key := range keys {
		if f.isSecret(key) {
			return true
		}
	}
	return false
}

// files returns those of the save of some name.
func (c content) files(save string) map[string]fileContent {
	whole := func(text func() string) fileContent {
		return fileContent{keys: slices.Values([]string{headKey}), text: func(string) string { return text() }}
	}
	files := map[string]fileContent{
		backendsFile:               {keys: c.backendKeys, text: func(key string) string { return c.backendText(key, save) }},
		path.Base(CertificateList): whole(func() string { return renderList(c.certificates) }),
		authoritiesFile:            whole(func() string { return renderList(c.neededAuthorities()) }),
		mapFile(haproxy.Layout):    whole(func() string { return string(renderMap(c.layout())) }),
	}
	for table := range c.tables {
		files[mapFile(table)] = fileContent{
			keys:     c.entryKeys(table),
			text:     func(key string) string { return c.entryText(table.Key(key)) },
			isSecret: func(key string) bool { return entry.IsSecret(table.Key(key)) },
		}
	}
	return files
}

func (c content) backendKeys(yield func(string) bool) {
	keys := slices.AppendSeq([]string{headKey}, c.backends.keys)
	for name := range c.spares.keys {
		if c.backends.get(name) == "" {
			keys = append(keys, name)
		}
	}
	slices.Values(append(keys, copiesKey))(yield)
}

func (c content) backendText(key, save string) string {
	switch {
	case key == headKey:
		return loadMaps(save)
	case key == copiesKey:
		return c.copies()
	case c.defines[key]:
		return "" // HAProxy would not start with a backend that is defined twice.
	default:
		return cmp.Or(c.backends.get(key), c.spares.get(key))
	}
}

// loadMaps begins the backends by loading the maps of their own save. HAProxy reads a map when it is first
// named, and the link to the latest save may have moved on since it opened this file.
func loadMaps(save string) string {
	var text strings.Builder
	text.WriteString("# Kept by pacer, which overwrites any change.\n\n# The maps that were saved with these backends.\nglobal\n")
	fmt.Fprintf(&text, "    default-path origin \"${.FILE}%s/%s\"\n", strings.TrimPrefix(savesDir, backendsLink), save)
	for _, table := range haproxy.Tables() {
		fmt.Fprintf(&text, "    set-var proc.pacer_unused str(-),map(%s,-)\n", Map(table))
	}
	return text.String() + "    default-path config\n\n"
}

// copies puts each declared backend's servers straight after its first line. No default-server line applies to
// them there, just as none applies to a server that is added at run time.
func (c content) copies() string {
	var text strings.Builder
	for _, f := range c.own {
		if !f.isDeclared() {
			continue
		}
		fmt.Fprintf(&text, "%s%q\n", declaredHeading, f.name)
		written := 0
		for _, backend := range f.backends {
			text.WriteString(f.text[written:backend.bodyAt])
			written = backend.bodyAt
			for line := range strings.Lines(c.serversOf(backend.name)) {
				name, _, _ := strings.Cut(strings.TrimPrefix(line, serverKeyword), " ")
				if !backend.servers[name] && !c.isOutdated(backend) {
					text.WriteString(strings.TrimSuffix(line, "\n") + ownMark + "\n")
				}
			}
		}
		text.WriteString(f.text[written:])
	}
	if text.Len() > 0 {
		text.WriteString(declaredEnd)
	}
	return text.String()
}

// serversOf returns the server lines of an operator's backend. A newly declared one takes over those of the
// backend that pacer had made.
func (c content) serversOf(backend string) string {
	_, taken, _ := strings.Cut(c.backends.get(backend), "\n")
	return c.declared[backend].lines + taken
}

// isOutdated reports whether a backend no longer has the id of the rules that its servers are under.
// It must start empty, or HAProxy would serve the app without those rules.
func (c content) isOutdated(backend declaredBackend) bool {
	id := c.declared[backend.name].rulesID
	return id != 0 && !app.NamesSameRules(id, backend.rulesID)
}

// hasAllServers reports whether no server has to be left out. Only then does HAProxy start filled.
func (c content) hasAllServers() bool { return len(c.startingEmpty()) == 0 }

// startingEmpty names, in order, the operator's backends whose servers have to be left out.
func (c content) startingEmpty() (names []string) {
	isCopied := map[string]bool{}
	for _, f := range c.own {
		for _, backend := range f.backends {
			isCopied[backend.name] = f.isDeclared() && !c.isOutdated(backend)
			if !isCopied[backend.name] && c.serversOf(backend.name) != "" {
				names = append(names, backend.name)
			}
		}
	}
	for name, servers := range c.declared {
		if servers.lines != "" && !isCopied[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// followBackends adds to the changes what follows from those of the backends.
func (c content) followBackends() {
	for name := range c.changed[backendsFile] {
		if c.defines[name] || c.declared[name].lines != "" {
			c.changed.add(backendsFile, copiesKey)
		}
	}
	if c.changed[backendsFile][copiesKey] {
		c.changed.add(mapFile(haproxy.Checks), entry.FilledKey.Name)
	}
}

func (c content) entryKeys(table haproxy.Table) iter.Seq[string] {
	keys := c.tables[table].keys
	if table == haproxy.Checks && c.tables[table].get(certs.DefaultKey) == "" {
		return slices.Values(slices.AppendSeq([]string{certs.DefaultKey}, keys))
	}
	return keys
}

// entryText has some entries describe the save, whatever the running HAProxy has.
func (c content) entryText(key haproxy.Key) string {
	value := c.tables[key.Table].get(key.Name)
	switch {
	case key == entry.DefaultCertificateKey:
		value = c.defaultDigest
	case key == entry.FilledKey && !c.hasAllServers(), key.Table == haproxy.Owners && c.defines[key.Name]:
		value = ""
	}
	if value == "" {
		return ""
	}
	return key.Name + " " + value + "\n"
}
