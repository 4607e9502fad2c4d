package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile/layout"
)

// configReport is what "pacer config" prints.
type configReport struct {
	// dir is absolute, because HAProxy 3.0 cannot start from a relative folder.
	dir     string
	config  layout.Config
	written layout.Record
	// earlierErr is why earlier could not be read, as in a new folder.
	earlier    layout.Record
	earlierErr error
}

func (r configReport) isNew() bool { return errors.Is(r.earlierErr, fs.ErrNotExist) }

func (r configReport) write(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	say := func(format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }
	say("Wrote %s.", console.Printable(r.dir))
	if !r.isNew() {
		r.sayChanges(say)
	}
	r.sayPorts(say)
	say("")
	if _, err := os.Stat(filepath.Dir(r.config.Socket)); errors.Is(err, fs.ErrNotExist) {
		say("HAProxy needs the folder %s for its socket, and there is none here yet.", filepath.Dir(r.config.Socket))
	}
	if r.config.Running != nil {
		say("The folder has the running HAProxy's apps. Now reload HAProxy, and then start pacer.")
		return w.Flush()
	}
	say(`Start HAProxy with "haproxy -f %s", and give pacer "--haproxy %s".`, shellWord(r.dir), shellWord(r.config.Socket))
	if !r.isNew() {
		say("An HAProxy that is running keeps its old configuration until you reload it.")
	}
	return w.Flush()
}

func (r configReport) sayChanges(say func(string, ...any)) {
	if r.earlierErr != nil {
		say("\nThe earlier flags are not known, so check the ports below: %s.", console.Printable(r.earlierErr.Error()))
		return
	}
	if r.earlier.Format == "1" {
		say("\nThe earlier flags were read from the folder's files. Those do not show --dataplane or --cert-dir,")
		say("and of --haproxy-version only whether it was 2.6 or later, or 3.4 or later.")
	}
	changes := changedFlags(r.earlier.Flags, r.written.Flags)
	if r.earlier.Format != r.written.Format {
		changes = append(changes, fmt.Sprintf("format\t%s -> %s", console.Printable(r.earlier.Format), r.written.Format))
	}
	if r.earlier.IsEdited {
		changes = append(changes, "00-pacer.cfg\tthe edits that were made by hand are gone")
	}
	switch {
	case len(changes) > 0:
		say("\nChanged:\n  %s", strings.Join(changes, "\n  "))
	case r.earlier.Digest != r.written.Digest:
		say("\nNo flag changed, but 00-pacer.cfg did: this is another pacer, or the file of --defaults has changed.")
	default:
		say("\nNo flag changed, and 00-pacer.cfg is the same.")
	}
}

func (r configReport) sayPorts(say func(string, ...any)) {
	var lines []string
	add := func(ports layout.PortRange, flag, use string) {
		if ports.First != 0 {
			lines = append(lines, strings.TrimSuffix(ports.String(), fmt.Sprint("-", ports.First))+"\t"+flag+"\t"+use)
		}
	}
	one := func(port uint16) layout.PortRange { return layout.PortRange{First: port, Last: port} }
	add(one(r.config.HTTPPort), "--http-port", "HTTP, by host and path")
	add(one(r.config.HTTPSPort), "--https-port", "HTTPS, by host and path")
	add(one(r.config.StatsPort), "--stats-port", "health checks; statistics and metrics for --internal-network")
	add(one(r.config.AppIDPort), "--app-id-port", "HTTP, by the header X-Marathon-App-Id, for --internal-network")
	for _, ports := range r.config.ServicePorts {
		add(ports, "--service-ports", "the apps' service ports")
	}
	addresses := "all addresses"
	if len(r.config.Bind) > 0 {
		addresses = strings.ReplaceAll(strings.Trim(fmt.Sprint(r.config.Bind), "[]"), " ", " and ")
	}
	if len(lines) == 0 {
		say("\nHAProxy will open no port, unless your own files name one.")
	} else {
		say("\nHAProxy will open these ports on %s:\n  %s", addresses, strings.Join(lines, "\n  "))
	}
}

var plainWord = regexp.MustCompile(`^[\w./:@%+=,-]+$`)

// shellWord quotes text if a shell would not take it as it is.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(console.Printable(text), "'", `'\''`) + "'"
}
