package app

import (
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// AccessRules sums up the access rules of a service.
type AccessRules struct {
	// Backend has those that only a declared backend can enforce.
	Backend RuleSet
	// All adds those that pacer enforces through its maps, for a frontend that does not read them.
	All RuleSet
}

// RuleSet stands for some access rules. It is zero if there are none, or if they are not known.
type RuleSet struct {
	// Digest is the same for the same rules, in every release.
	Digest uint64
	// Labels names them for the operator.
	Labels string
}

// FirstRulesID has ten digits, which is far above the ids that HAProxy hands out by itself.
const FirstRulesID = 1_000_000_000

// BackendID returns the id by which a service's declared backend says that it enforces the rules, or zero
// if there are none. The name counts too, as HAProxy refuses an id that two proxies have.
func (r RuleSet) BackendID(service string) int {
	if r.Digest == 0 {
		return 0
	}
	return FirstRulesID + Hash(fmt.Sprintf("%016x %s", r.Digest, service))%FirstRulesID
}

// NamesSameRules compares two backends' ids. It ignores the last digit, so that an operator can change an id
// that happens to be taken.
func NamesSameRules(id, other int) bool { return id/10 == other/10 }

// Enforces reports whether serving by the labels of s keeps every access rule of another app's service.
func (s *Service) Enforces(other *Service) bool {
	digest := other.Rules.Backend.Digest
	switch {
	case other.Exposure > s.Exposure:
		return false
	case digest != 0 && digest != s.Rules.Backend.Digest:
		return false
	default:
		return s.Policies.Enforces(other.Policies) && listensNoWider(s.Routes, other.Routes)
	}
}

// listensNoWider reports whether the service port among some routes has the TLS and the address that
// other routes ask for.
func listensNoWider(routes, other []route.Route) bool {
	at, otherAt := slices.IndexFunc(routes, route.Route.IsByPort), slices.IndexFunc(other, route.Route.IsByPort)
	if at < 0 || otherAt < 0 {
		return true
	}
	addr, _ := routes[at].Listener()
	wanted, _ := other[otherAt].Listener()
	hasAddress := !wanted.IsValid() || addr == wanted
	hasTLS := routes[at].TLS || !other[otherAt].TLS
	return hasAddress && hasTLS
}

// Restricts reports whether the service turns any client away.
func (s *Service) Restricts() bool { return s.Exposure != Open || s.Policies.Refusing() != nil }

// Covering returns the policies that also apply to the service's neighbours.
func (s *Service) Covering() policy.Settings {
	if s.IsSuspended {
		return nil
	}
	return s.Policies.Covering()
}

// ProtectsHosts reports whether the service turns clients away from all that is under its hosts, whoever serves it.
func (s *Service) ProtectsHosts() bool { return s.GuardsHosts || s.Covering().Refusing() != nil }
