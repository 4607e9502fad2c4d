package template

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// This file reads the options by which a server line or a bind line verifies its peer. They count only together.

// peer has those of one line.
type peer struct {
	isVerified, isUnverified bool
	authority                string
	// sent is the fixed server name, checked that of health checks, and expected the one to verify if none is sent.
	sent, checked, expected string
	sendsClientsName        bool
	// mayRestrict is set if the line has an option that is not understood, and may turn peers away.
	mayRestrict bool
}

var verifyOptions = []directive{
	is(0, "verify required", 0, func(r *reader, _ line) bool { r.peer.isVerified = true; return true }),
	is(0, "verify none", 0, func(r *reader, _ line) bool { r.peer.isUnverified = true; return true }),
	is(0, "ca-file *", 0, func(r *reader, args line) bool {
		file, err := policy.ParseAuthority(args.words[0])
		r.peer.authority = file
		return err == nil && !strings.Contains(file, "{")
	}),
}

var nameOptions = []directive{
	is(0, "sni *", 0, (*reader).readServerName),
	is(0, "check-sni *", 0, func(r *reader, args line) bool { return readName(args.words[0], &r.peer.checked) }),
	is(0, "verifyhost *", 0, func(r *reader, args line) bool { return readName(args.words[0], &r.peer.expected) }),
}

func readName(text string, name *string) bool {
	text = strings.ToLower(text)
	if !app.IsServerName(text) {
		return false
	}
	*name = text
	return true
}

// clientsNames are the samples that give the name which the client has asked for.
var clientsNames = []string{"req.hdr(host)", "hdr(host)", "req.fhdr(host)", "ssl_fc_sni"}

func (r *reader) readServerName(args line) bool {
	sample := strings.ToLower(args.words[0])
	if name, isFixed := strings.CutPrefix(sample, "str("); isFixed && strings.HasSuffix(name, ")") {
		return readName(strings.TrimSuffix(name, ")"), &r.peer.sent)
	}
	r.peer.sendsClientsName = slices.Contains(clientsNames, strings.NewReplacer(",lower", "", ",field(1,:)", "", ",word(1,:)", "").Replace(sample))
	return r.peer.sendsClientsName
}

// verifyTasks takes in a server line's options. HAProxy verifies a server unless it is told not to.
func (r *reader) verifyTasks(l line) {
	p, identity := r.peer, &r.Server.Identity
	isVerified := p.isVerified || slices.Contains(l.words, "ssl") && !p.isUnverified
	if !r.Server.TLS {
		p = peer{mayRestrict: isVerified} // Its names are of no use, and it would verify nothing.
	}
	if p.sendsClientsName {
		identity.NameFrom = app.HostHeader
		identity.Name = cmp.Or(p.checked, p.expected)
	} else {
		identity.Name = cmp.Or(p.sent, identity.Name)
	}
	if !isVerified {
		identity.Name = cmp.Or(identity.Name, p.checked)
		return
	}
	identity.Authority, identity.Name = p.authority, cmp.Or(identity.Name, p.expected, p.checked)
	r.canVerify(l, p, r.HasTaskCA, ServerPart)
}

// verifyClients takes in a bind line's options.
func (r *reader) verifyClients(l line) {
	if !r.peer.isVerified {
		return
	}
	if r.canVerify(l, r.peer, r.HasClientCA, ListenerPart) {
		r.ClientCAFrom, r.ClientCA = r.name, r.peer.authority
	} else {
		r.noteDemand()
	}
}

// canVerify reports whether all of a line's demands on its peer are understood, and closes the port if not.
func (r *reader) canVerify(l line, p peer, hasLabel bool, part Part) bool {
	lacksAuthority := p.authority == "" && !hasLabel
	if !lacksAuthority && !p.mayRestrict && !r.isUnused {
		return true
	}
	what := nameOf(l.number, []string{"verify"})
	if !p.isVerified && !p.mayRestrict {
		what = nameOf(l.number, []string{"ssl"}) + ` without "verify none"`
	}
	unread := Unread{What: what, Restricts: true, Closes: true, LacksAuthority: lacksAuthority && !p.mayRestrict, Beyond: part}
	if p.mayRestrict {
		unread.What = cmp.Or(r.Unread[r.name].What, what)
	}
	r.noteUnread(unread)
	return false
}

// noteDemand is for a bind line that closes the port. With --group-https-by-vhost, marathon-lb demands the certificate
// for every app on the port's hosts.
func (r *reader) noteDemand() {
	r.DemandsCertificate = r.DemandsCertificate || r.name == "BIND_OPTIONS" && r.Hosts > 0
}
