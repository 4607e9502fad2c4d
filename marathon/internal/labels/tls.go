package labels

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// This file reads who a port's clients and tasks must be.

// clientsHost is the value of _TASK_NAME that passes on the name which the client has asked for.
const clientsHost = "$host"

// readTaskIdentity lets each label overrule a template. With a bad one, the tasks could get clear text.
func (p *portLabels) readTaskIdentity() {
	s := &p.Service
	identity := &s.Options.Identity
	if l := p.labels[labelTaskCA]; l != nil && l.value != "" {
		file, err := policy.ParseAuthority(l.text())
		if err != nil {
			p.close(l, err)
		}
		identity.Authority = file
	}
	switch l := p.labels[labelTaskName]; {
	case l.text() == "":
	case l.word() == clientsHost:
		identity.NameFrom = app.HostHeader
	case app.IsServerName(l.word()):
		identity.Name, identity.NameFrom = strings.TrimSuffix(l.word(), "."), ""
	default:
		p.close(l, "write a host name such as vault.example.com, or "+clientsHost+" for the one that the client has asked for")
	}
	if identity.NameFrom != "" {
		// A health check has no client, and a task that needs a name needs one there too.
		checkHost, _, _ := strings.Cut(strings.ToLower(s.CheckHost), ":")
		identity.Name = cmp.Or(append([]string{identity.Name, checkHost}, p.plainHosts()...)...)
	}
	if identity.NameFrom != "" && s.Profile.Mode != app.HTTP {
		identity.NameFrom = app.ClientServerName
	}
	s.TLSToTasks = s.TLSToTasks || *identity != app.Identity{}
}

// hasClientCALabel also holds for a bad one.
func (p *portLabels) hasClientCALabel() bool {
	l := p.labels[policy.ClientCA.Label]
	return l != nil && l.value != ""
}

// addTemplateClientCA takes the authority of a bind line, unless the label names one.
func (p *portLabels) addTemplateClientCA(labels []*label) {
	for _, l := range labels {
		if l.templateName() != p.templates.ClientCAFrom {
			continue
		}
		l.restrictsInMaps = true
		if !p.Service.Policies.Has(policy.ClientCA) {
			p.Service.Policies = p.Service.Policies.With(policy.ClientCA, policy.Setting{Value: p.templates.ClientCA})
		}
	}
}

// checkClientCA closes a port whose clients could not be asked for a certificate. Its routes must have been read.
func (p *portLabels) checkClientCA() {
	if !p.Service.Policies.Has(policy.ClientCA) {
		return
	}
	l := cmp.Or(p.labels[policy.ClientCA.Label], p.labels[labelBindOptions], p.labels[labelCertificate], p.labels[labelFrontend])
	switch {
	case p.passesThrough():
		p.close(l, "HAProxy sees no client certificate under TLS passthrough, so remove one of the two")
	case p.Service.ServerNames() == nil:
		p.close(l, fmt.Sprintf("clients are asked for a certificate by the name that they connect to, so put that in HAPROXY_%d_VHOST", p.n))
	case p.Service.Profile.Mode != app.HTTP && !p.tlsListener:
		p.close(l, fmt.Sprintf("in TCP mode a client certificate needs TLS on the service port, so set HAPROXY_%d_SSL_CERT", p.n))
	}
}
