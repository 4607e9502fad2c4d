package marathon

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

// trailingText finds configuration that rides on a plain value, which marathon-lb pastes in unchecked.
func (l *label) trailingText() textKind {
	switch l.name {
	case labelCertificate:
		if len(strings.Fields(l.value)) > 1 {
			return bindText
		}
	case labelMode, labelBalance, labelStripPrefix, labelLocation, labelRootRedirect:
		if l.hasSeveralLines() {
			return guardText
		}
	}
	return noText
}

func (l *label) hasSeveralLines() bool { return strings.ContainsAny(l.text(), "\r\n") }

// readTexts judges the labels that hold HAProxy configuration, which no running HAProxy can take.
// Text counts as restricting access unless all of it is known not to.
func (p *portLabels) readTexts() {
	for _, name := range slices.Sorted(maps.Keys(p.labels)) {
		l := p.labels[name]
		var restricts bool
		switch l.spec.text {
		case noText:
			continue
		case deadText:
			p.reject(l, "it is ignored, as it is by marathon-lb", "remove it")
			continue
		case guardText:
			restricts = true
		case sectionText:
			restricts = !harmlessSection(l.value)
		case listenerText:
			restricts = !harmlessSection(l.value) || !strings.Contains(l.value, stockBind)
			p.noListener = p.noListener || restricts
		case serverText:
			words := strings.Fields(strings.NewReplacer("{", " {", "}", "} ").Replace(l.value))
			encrypts := slices.Contains(words, "ssl")
			p.service.TLSToTasks = p.service.TLSToTasks || encrypts
			// pacer's servers do not verify a task's certificate, nor show one.
			verifies := encrypts && (!strings.Contains(strings.Join(words, " "), "verify none") || slices.Contains(words, "crt"))
			// A task that expects the PROXY protocol would believe whatever address a client wrote.
			shields := slices.ContainsFunc(words, func(word string) bool { return word == "disabled" || strings.HasPrefix(word, "send-proxy") })
			leadsElsewhere := name == labelServerLine && !slices.Contains(words, "{port}")
			restricts = verifies || shields || leadsElsewhere || l.value == notText || l.hasSeveralLines()
		case bindText:
			words := strings.Fields(l.value)
			if len(words) == 0 {
				continue
			}
			if name == labelCertificate {
				words = words[1:]
			}
			restricts = !harmlessBind(words)
			p.noListener = p.noListener || restricts
			p.tlsListener = p.tlsListener || slices.Contains(words, "ssl") || slices.Contains(words, "crt")
		}
		if restricts {
			p.needsGuard(l)
		} else {
			p.needsBackend(l, "is configuration text, which pacer cannot apply")
		}
	}
}

// needsBackend notes a label that only an operator's backend can honour.
func (p *portLabels) needsBackend(l *label, why string) {
	l.backend = p.service.Name
	l.effect = "none: a declared backend " + p.service.Name + " must do its job"
	p.unlessDeclared("%s %s: declare backend %s in HAProxy's configuration to do its job", l, why, p.service.Name)
}

// needsGuard is needsBackend for a label without which the port must not be served.
func (p *portLabels) needsGuard(l *label) {
	p.service.Exposure = max(p.service.Exposure, reconcile.DeclaredOnly)
	l.backend, l.restricts = p.service.Name, true
	l.effect = "the port is served only through a declared backend " + p.service.Name + ", which must enforce it"
	if l.spec.text == bindText || l.spec.text == listenerText {
		l.effect += "; its service port needs a frontend of your own"
	}
	p.unlessDeclared("%s may restrict access in a way that pacer cannot, so %s: declare it in HAProxy's configuration", l, l.effect)
}

func (p *portLabels) unlessDeclared(format string, args ...any) {
	problem := reconcile.Problem{App: p.id, Code: NeedsDeclaredBackend, Message: fmt.Sprintf(format, args...)}
	p.service.UnlessDeclared = append(p.service.UnlessDeclared, problem)
}

// stockBind is the listener of marathon-lb's own frontend template.
const stockBind = "bind {bindAddr}:{servicePort}{sslCert}{bindOptions}"

// harmlessDirectives begin the lines that tune a proxy and turn no client away. Those that delete
// or set a request header are not among them, since an app may trust that header.
var harmlessDirectives = []string{
	"backend", "frontend", "balance", "hash-type", "mode", "timeout", "retries", "retry-on", "maxconn", "fullconn",
	"option", "no option", "http-reuse", "compression", "cookie", "log", "log-format", "http-check", "tcp-check",
	"http-response set-header", "http-response add-header", "rspadd",
	"http-request set-header X-Forwarded-Port", "http-request add-header X-Forwarded-Proto", "http-request set-header X-Forwarded-Proto",
}

func harmlessSection(text string) bool {
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.Join(strings.Fields(line), " ")
		begins := func(directive string) bool { return strings.HasPrefix(line+" ", directive+" ") }
		// Templates typed into a form often hold a backslash and an n where a line break was meant.
		if strings.Contains(line, `\n`) || line != "" && line[0] != '#' && line != stockBind && !slices.ContainsFunc(harmlessDirectives, begins) {
			return false
		}
	}
	return true
}

// harmlessBindOptions turn no client away for who or where it is. The value is the number of arguments.
var harmlessBindOptions = map[string]int{
	"ssl": 0, "crt": 1, "alpn": 1, "npn": 1, "ciphers": 1, "ciphersuites": 1, "curves": 1, "ssl-min-ver": 1, "ssl-max-ver": 1,
	"no-sslv3": 0, "no-tlsv10": 0, "no-tlsv11": 0, "no-tls-tickets": 0, "force-tlsv12": 0,
	"backlog": 1, "maxconn": 1, "mss": 1, "name": 1, "nice": 1, "tcp-ut": 1, "defer-accept": 0, "tfo": 0, "v4v6": 0,
}

func harmlessBind(words []string) bool {
	for len(words) > 0 {
		arguments, harmless := harmlessBindOptions[words[0]]
		if !harmless || arguments >= len(words) {
			return false
		}
		words = words[1+arguments:]
	}
	return true
}
