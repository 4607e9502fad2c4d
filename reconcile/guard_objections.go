package reconcile

import "time"

// evidence is what is known of how far the sources can be believed.
type evidence struct {
	grounds
	// The source has answered without a failure from steadySince, and began its last full list at listedAt.
	steadySince, listedAt time.Time
	force                 bool
}

// grounds are the reasons to disbelieve the sources. A hold is judged again when they change.
type grounds struct {
	hasList bool
	// noApps is set if the source lists no app. If it lists some but none with a service, noServices says so.
	noApps     bool
	noServices string
	// doubt is the liveness's reason to disbelieve absence.
	doubt string
	// listings is as in [desired].
	listings int
}

const howToForce = `If that is right, run "pacer reconcile --force" with the same flags, or release them on the status page.`

// objections finds the reasons to hold a removal however small it is.
type objections struct {
	*situation
	// unreadable has the lowest id of an app that cannot be read, by its prefix. Under "" is that of one
	// with no service. It is nil until it is needed.
	unreadable map[string]string
}

// to says why a removal must be held, or is empty.
func (o *objections) to(c *change) string {
	s, isReported := o.desired.services[c.Service], o.past.memory[c.Service].isReported
	switch {
	case c.loss == lossCertificate && o.desired.certificates.isEmpty():
		return "--cert-dir has no certificates, so removals are held. " + howToForce
	case c.loss == lossCertificate || c.loss == lossFailing || c.loss == lossService && isReported:
		return ""
	case !o.hasList:
		return "Marathon has not been read yet"
	case o.noApps:
		return "Marathon returned no apps, so removals are held. " + howToForce
	case o.noServices != "" && s == nil && !isReported:
		return o.noServices + ", so removals are held. " + howToForce
	}
	if id := o.unreadableApp(c.Service); id != "" {
		return id + " cannot be read, so its missing tasks may still be running"
	}
	return o.doubt
}

// unreadableApp returns the id of an app that cannot be read and that a service may belong to, if there is one.
func (o *objections) unreadableApp(service string) string {
	if o.unreadable == nil {
		o.unreadable = map[string]string{}
		for id, app := range o.desired.apps {
			if app.isUnreadable {
				o.unreadable[app.prefix] = lowestID(o.unreadable[app.prefix], id)
			}
			if app.isUnreadable && !app.hasServices {
				o.unreadable[""] = lowestID(o.unreadable[""], id)
			}
		}
	}
	id := o.unreadable[appPrefix(service)]
	// Without its labels, an app may be a member of any deployment group.
	if s := o.desired.services[service]; s == nil || s.Deployment != nil {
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
