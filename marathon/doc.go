// Package marathon reads apps and pods from Marathon 0.7.5 to 1.11, and describes each as a
// [app.App].
//
// A [Client] follows a live cluster, and [Saved] reads a reply from a file. Both take an app's
// services from marathon-lb's labels, which docs/labels.md lists. Each app is judged alone: what
// involves several, such as a contested route, is the planner's business.
package marathon

import (
	"context"
	"net"
	"net/netip"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/reconcile/app"
)

// Options say which apps are served, and how their tasks are reached.
type Options struct {
	// Groups are the values of HAPROXY_GROUP to serve, or "*" for all apps. The default is "external".
	Groups []string
	// Strict serves only the ports that have HAPROXY_{n}_ENABLED.
	Strict bool
	// ThroughAgent reaches a port on a container network by its host port, where it has one.
	ThroughAgent bool
	// AllowUpstream lists the addresses, other than its tasks', that an app's server line may lead to.
	AllowUpstream []netip.Prefix
	// Resolver looks up agents' names. The default is the system's.
	Resolver Resolver
	// Expose, if set, names each app's services in place of the labels, as package bamboo does. They
	// all lead to the port that [Outline] describes, and get their tasks and checks afterwards. Pods
	// are left out, Strict has no effect, and Groups defaults to all apps. Calls may be concurrent.
	Expose func(Outline) app.App
}

// Resolver is the part of [net.Resolver] that looks up a host.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

func newTranslator(o Options) *tasks.Translator {
	if o.Resolver == nil {
		o.Resolver = net.DefaultResolver
	}
	expose := labels.NewReader(o.Groups, o.Strict, o.AllowUpstream).Read
	if o.Expose != nil {
		expose = o.exposeOutline
	}
	return tasks.NewTranslator(expose, o.Resolver.LookupNetIP, o.ThroughAgent, o.AllowUpstream)
}

// The problem codes that other packages look for. Package labels declares them all.
const (
	BadLabel             = labels.BadLabel
	NeedsDeclaredBackend = labels.NeedsDeclaredBackend
	TemplateNotApplied   = labels.TemplateNotApplied
	UpstreamNotAllowed   = labels.UpstreamNotAllowed
	UnreadableApp        = labels.UnreadableApp
)
