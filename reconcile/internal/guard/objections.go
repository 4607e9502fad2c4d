package guard

import (
	"fmt"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// Removal names what an operation takes away: a server, a certificate, or else the service itself.
type Removal struct{ service, address, certificate string }

// RemovalOf returns what an operation takes away.
func RemovalOf(op haproxy.Operation) Removal { return Removal{op.Service, op.Address, op.Certificate} }

func (g *Guard) forces(c *plan.Change) bool { return g.Force || g.Released[RemovalOf(c.Operation)] }

const howToForce = `If that is right, run "pacer reconcile --force" with the same flags, or release them on the status page.`

// objections finds the reasons to hold a removal however small it is.
type objections struct {
	*Situation
	// toCertificates is the objection to the removal of any certificate, if there is one.
	toCertificates string
	// unreadable has the lowest id of an app that cannot be read, by its prefix. Under "" is that of one
	// with no service. It is nil until it is needed.
	unreadable map[string]string
	// prefixes has those of all the apps, and says if one of them is in another group. It is nil until it is needed.
	prefixes map[string]bool
	// foreign holds the services that have been found to be another group's.
	foreign map[string]bool
}

// to says why a removal must be held, or is empty.
func (o *objections) to(c *plan.Change) string {
	s, isReported := o.Desired.Services[c.Service], o.Past.Memory[c.Service].IsReported
	switch {
	case c.Loss == plan.LossCertificate:
		return o.toCertificates
	case c.Loss == plan.LossFailing || c.Loss == plan.LossService && isReported:
		return ""
	case !o.HasList:
		return "Marathon has not been read yet"
	case o.NoApps:
		return "Marathon returned no apps, so removals are held. " + howToForce
	case o.NoServices != "" && s == nil && !isReported:
		return o.NoServices + ", so removals are held. " + howToForce
	}
	if s == nil && o.Past.Memory[c.Service].Last == nil {
		if objection := o.toUnknownService(c.Service); objection != "" {
			return objection
		}
	}
	if id := o.unreadableApp(c.Service); id != "" {
		return id + " cannot be read, so its missing tasks may still be running"
	}
	return o.AbsenceDoubt
}

// toUnknownService says why a service must stay that HAProxy has, and that this pacer has never had. The
// list may lack it only because the list is old, or because it is a pod's or for another pacer.
func (o *objections) toUnknownService(service string) string {
	origin := entry.ParseOrigin(o.Observed.Entries[entry.OriginKey(service)])
	if lost := o.Past.Memory[service].Lost; lost != nil {
		origin = lost.Origin
	}
	// Not every HAProxy records which services are pods', so the record counts only where there may be none.
	mayBePod := origin.IsPod || o.Pods >= desired.PodsFailing
	isInOtherGroup, isListed := o.appsByPrefix()[app.Prefix(service)]
	switch {
	case o.IsUnread:
		return "Marathon cannot be read, so what another pacer has added stays"
	case mayBePod && o.Pods != desired.PodsListed:
		return "the pods cannot be read, so they stay as they are: " + o.PodsError
	case o.Observed.Facts != nil && !origin.IsIn(o.Groups) && isListed:
		o.foreign[service] = true
		return fmt.Sprintf("%s was added for the group %s, which is not in --group, so removals are held. %s",
			service, strings.Join(origin.GroupWords(), " or "), howToForce)
	case o.Observed.Facts == nil && isInOtherGroup:
		o.foreign[service] = true
		return fmt.Sprintf("the app of %s is in a group that is not in --group, so removals are held. %s", service, howToForce)
	default:
		return ""
	}
}

func (o *objections) appsByPrefix() map[string]bool {
	if o.prefixes == nil {
		o.prefixes = make(map[string]bool, len(o.Desired.Apps))
		for _, a := range o.Desired.Apps {
			o.prefixes[a.Prefix] = o.prefixes[a.Prefix] || a.Membership == app.InOtherGroup
		}
	}
	return o.prefixes
}

// unreadableApp returns the id of an app that cannot be read and that a service may belong to, if there is one.
func (o *objections) unreadableApp(service string) string {
	if o.unreadable == nil {
		o.unreadable = map[string]string{}
		for id, app := range o.Desired.Apps {
			if app.IsUnreadable {
				o.unreadable[app.Prefix] = lowestID(o.unreadable[app.Prefix], id)
			}
			if app.IsUnreadable && !app.HasServices {
				o.unreadable[""] = lowestID(o.unreadable[""], id)
			}
		}
	}
	id := o.unreadable[app.Prefix(service)]
	// Without its labels, an app may be a member of any deployment group.
	if s := o.Desired.Services[service]; s == nil || s.Deployment != nil {
		return lowestID(id, o.unreadable[""])
	}
	return id
}

// lowestID ignores an empty id.
func lowestID(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return min(a, b)
}

// minCertificates is the fewest whose removal can be a mass removal.
const minCertificates = 3

// judgeCertificates says why the certificates that have left their folder must stay, or is empty.
func (g *Guard) judgeCertificates(s *Situation) string {
	set := s.Desired.Certificates
	if set == nil || len(s.Scope) == 0 || s.Scope[0] != app.GlobalScope {
		return ""
	}
	if set.IsEmpty() {
		return "--cert-dir has no certificates, so removals are held. " + howToForce
	}
	has := make(map[string]bool, len(set.Certificates))
	for _, certificate := range set.Certificates {
		has[haproxy.CertificateFile(certificate.Name)] = true
	}
	files, gone := map[string]bool{}, 0
	for _, name := range plan.KnownCertificates(s.Observed, s.Past.Memory) {
		if file := haproxy.CertificateFile(name); !files[file] {
			files[file] = true
			if !has[file] && set.HasLost(name) {
				gone++
			}
		}
	}
	// A file that has only got another name comes back as a new one.
	for file := range has {
		if !files[file] {
			gone--
		}
	}
	if gone < minCertificates || float64(gone) <= g.Fraction*float64(len(files)) {
		return ""
	}
	return fmt.Sprintf("%d of %d certificates have left --cert-dir, so removals are held. %s", gone, len(files), howToForce)
}
