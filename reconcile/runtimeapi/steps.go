package runtimeapi

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/layout"
)

// step is one line sent to HAProxy, with the replies that mean something.
type step struct {
	text string
	// done holds words that mean the effect is there, whether or not this step brought it about.
	// The empty string stands for the empty reply.
	done []string
	busy []string
	// repeat sends the step again for as long as its reply is empty.
	repeat bool
	// refusal, if set, returns the error for a reply that will be the same however often the step is sent.
	refusal func(reply string) error
}

func (s step) judge(reply string) error {
	said := func(words string) bool { return reply == words || words != "" && strings.Contains(reply, words) }
	switch {
	case strings.Contains(reply, "Unknown command"): // Its severity is that of a success.
		return unexpected(s.text, reply)
	case slices.ContainsFunc(s.busy, said):
		return haproxy.ErrBusy
	case slices.ContainsFunc(s.done, said):
		return nil
	case s.refusal != nil && s.refusal(reply) != nil:
		return s.refusal(reply)
	default:
		return unexpected(s.text, reply)
	}
}

func one(text string, done ...string) []step { return []step{{text: text, done: done}} }

const (
	noBackend = "No such backend."
	noServer  = "No such server."
)

// stepsFor spells a command for an HAProxy release, or refuses text that is not safe to send.
func stepsFor(c haproxy.Command, line haproxy.Version, listed certificateList) (steps []step, err error) {
	switch {
	case c.Server != nil:
		steps, err = serverSteps(c, line), cli.CheckWords(c.Backend, c.Server.Name)
		if err == nil && c.Server.Cookie != "" {
			err = cli.CheckWords(c.Server.Cookie)
		}
		if err == nil && c.Server.Addr.Addr().Zone() != "" {
			err = fmt.Errorf("HAProxy takes no zone in the address %q", c.Server.Addr)
		}
	case c.Certificate != nil:
		steps, err = certificateSteps(c, listed), cli.CheckWords(slices.Concat([]string{c.Certificate.Name, cmp.Or(c.Certificate.Authority, "none")}, c.Certificate.Hosts)...)
		if err == nil && bytes.Contains(bytes.ReplaceAll(bytes.TrimSpace(c.Certificate.PEM), []byte("\r"), nil), []byte("\n\n")) {
			err = fmt.Errorf("a blank line would cut the certificate %s short", c.Certificate.Name)
		}
	case c.Verb == haproxy.DeleteEntry:
		steps, err = entrySteps(c), cli.CheckWords(string(c.Key.Table), c.Key.Name)
	case c.Key.Table != "":
		steps, err = entrySteps(c), cli.CheckWords(string(c.Key.Table), c.Key.Name, c.Value)
	default:
		steps, err = backendSteps(c), cli.CheckWords(c.Backend, c.Profile.String())
	}
	switch {
	case err != nil:
		return nil, err
	case steps == nil:
		return nil, fmt.Errorf("the command %q is unknown or lacks its subject", c.Verb)
	case slices.ContainsFunc(steps, func(s step) bool { return len(s.text) > maxCommand }):
		return nil, fmt.Errorf("the command %q is longer than the %d bytes that HAProxy takes", c.Verb, maxCommand)
	}
	return steps, nil
}

func backendSteps(c haproxy.Command) []step {
	switch c.Verb {
	case haproxy.AddBackend:
		return one("add backend "+c.Backend+" from "+layout.Section(c.Profile),
			"New backend registered.", "already used by other proxy 'backend ")
	case haproxy.PublishBackend:
		return one("publish backend "+c.Backend, "Backend published.")
	case haproxy.UnpublishBackend:
		return one("unpublish backend "+c.Backend, "Backend unpublished.", noBackend)
	case haproxy.DeleteBackend:
		// Old log lines can crowd the words out of a success, so its severity must do.
		return []step{{text: "del backend " + c.Backend, done: []string{"[6]: ", noBackend}, busy: []string{"still has attached streams"}}}
	default:
		return nil
	}
}

// poolOptions have a new server keep idle connections, as it does unasked from HAProxy 3.0 on. Before
// that release they block its deletion, so the delay after which half of them are closed is short.
const poolOptions = " pool-max-conn -1 pool-purge-delay 250ms"

func serverSteps(c haproxy.Command, line haproxy.Version) []step {
	server := c.Backend + "/" + c.Server.Name
	switch c.Verb {
	case haproxy.AddServer:
		spec := *c.Server
		var cookieStep []step
		if spec.Cookie != "" && !line.AtLeast(3, 0) {
			// These releases take no cookie with a new server, and compute one only when told to.
			spec.Cookie, cookieStep = "", one("enable dynamic-cookie backend "+c.Backend, "")
		}
		arguments := layout.ServerArguments(spec)
		if !line.AtLeast(3, 0) {
			arguments += poolOptions
		}
		// HAProxy 2.6 finds that the id is taken before it finds that the name is.
		add := one("add server "+server+" "+arguments,
			"New server registered.", "Already exists a server with the same name", "('server "+spec.Name+"')")
		return append(add, cookieStep...)
	case haproxy.StartCheck:
		return one("enable health "+server, "")
	case haproxy.StopCheck:
		return append(one("disable health "+server, ""), one("set server "+server+" health up", "")...)
	case haproxy.EnableServer:
		return one("enable server "+server, "")
	case haproxy.SetWeight:
		return one("set weight "+server+" "+strconv.Itoa(c.Server.Weight), "")
	case haproxy.DisableServer:
		return one("disable server "+server, "", noServer, noBackend)
	case haproxy.CutSessions:
		return one("shutdown sessions server "+server, "", noServer, noBackend)
	case haproxy.DeleteServer:
		return []step{{text: "del server " + server, done: []string{"Server deleted.", noServer, noBackend}, busy: []string{"still has connections attached"}}}
	default:
		return nil
	}
}

func entrySteps(c haproxy.Command) []step {
	entry := layout.Map(c.Key.Table) + " " + c.Key.Name
	switch c.Verb {
	case haproxy.AddEntry:
		return one("add map "+entry+" "+c.Value, "")
	case haproxy.SetEntry:
		return one("set map "+entry+" "+c.Value, "")
	case haproxy.DeleteEntry:
		// HAProxy 3.4 deletes one copy of a key at a time.
		return []step{{text: "del map " + entry, done: []string{"", "Key not found."}, repeat: true}}
	default:
		return nil
	}
}

// certificateSteps also notes in listed what the steps will do.
func certificateSteps(c haproxy.Command, listed certificateList) (steps []step) {
	name := c.Certificate.Name
	switch c.Verb {
	case haproxy.AddCertificate:
		steps = slices.Concat(
			one("new ssl cert "+name, "New empty certificate store", "already exists"),
			one(fmt.Sprintf("set ssl cert %s <<\n%s\n", name, bytes.TrimSpace(c.Certificate.PEM)), "Transaction created", "Transaction updated"),
			one("commit ssl cert "+name, "Success!"),
			// A refusal can leave the transaction open, and there can be only one.
			one("abort ssl cert "+name, "Transaction aborted", "No ongoing transaction", "ongoing transaction is about", "currently locked"),
		)
		if entry := name; listed[name] == nil && name != certs.DefaultName {
			if c.Certificate.Hosts != nil {
				entry = "<<\n" + c.Certificate.Line() + "\n"
			}
			steps = append(steps, one("add ssl crt-list "+layout.CertificateList+" "+entry, "Success!")...)
			listed[name] = []string{name}
		}
		for i := range steps {
			steps[i].refusal = certs.RefusalIn
		}
	case haproxy.DeleteCertificate:
		for _, entry := range listed[name] {
			steps = append(steps, one("del ssl crt-list "+layout.CertificateList+" "+entry,
				"deleted in crtlist", "' does not exist!", "can't be found in crt-list")...)
		}
		delete(listed, name)
		steps = append(steps, one("del ssl cert "+name, "deleted!", "doesn't exist")...)
	case haproxy.AddAuthority:
		steps = authoritySteps(*c.Certificate)
	case haproxy.DeleteAuthority:
		steps = one("del ssl ca-file "+name, "deleted!", "doesn't exist")
	}
	return steps
}

// authoritySteps load an authority in one transaction, with as many whole certificates in a command as fit.
func authoritySteps(a haproxy.Certificate) []step {
	const end = "-----END CERTIFICATE-----\n"
	var parts []string
	for block := range strings.SplitAfterSeq(string(a.PEM), end) {
		if last := len(parts) - 1; last >= 0 && len(parts[last])+len(block) <= certs.MaxPEM {
			parts[last] += block
		} else if block != "" {
			parts = append(parts, block)
		}
	}
	steps, verb := one("new ssl ca-file "+a.Name, "New CA file created", "already exists"), "set"
	for _, part := range parts {
		steps = append(steps, one(verb+" ssl ca-file "+a.Name+" <<\n"+part, "transaction created", "transaction updated")...)
		verb = "add"
	}
	return slices.Concat(steps,
		one("commit ssl ca-file "+a.Name, "Success!"),
		one("abort ssl ca-file "+a.Name, "Transaction aborted", "No ongoing transaction", "ongoing transaction is about", "currently locked"),
	)
}
