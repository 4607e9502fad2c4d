package policy

import (
	"cmp"
	"regexp"
	"slices"
)

// all lists the policies. Within a stage, their rules run in this order.
var all = byStage(
	ClientCA,
	Allow,
	Deny,
	HTTPSRedirect,
	RootRedirect,
	Redirects,
	ErrorPage,
	Maintenance,
	RateLimit,
	MaxBody,
	CORS,
	Password,
	Canary,
	ServerTimeout,
	TunnelTimeout,
	GRPC,
	NoRetry,
	Cookie,
	BalanceKey,
	StripPrefix,
	LocationPrefix,
	HSTS,
	RequestHeaders,
	ResponseHeaders,
)

// All returns every policy, in the order of their rules. The caller must not change the list.
func All() []*Policy { return all }

// Named returns nil for a policy that only a later pacer knows.
func Named(name Name) *Policy { return find(func(p *Policy) bool { return p.Name == name }) }

// ForLabel returns nil if a label, such as "HAPROXY_{n}_VHOST", is not that of a policy.
func ForLabel(label string) *Policy {
	return find(func(p *Policy) bool { return label != "" && (p.Label == label || p.SecondLabel == label) })
}

var portNumber = regexp.MustCompile(`_[0-9]+_`)

// IsSecretLabel takes a key such as "HAPROXY_0_AUTH".
func IsSecretLabel(key string) bool {
	p := ForLabel(portNumber.ReplaceAllLiteralString(key, "_{n}_"))
	return p != nil && p.IsSecret
}

func find(isIt func(*Policy) bool) *Policy {
	if at := slices.IndexFunc(all, isIt); at >= 0 {
		return all[at]
	}
	return nil
}

func byStage(policies ...*Policy) []*Policy {
	slices.SortStableFunc(policies, func(a, b *Policy) int { return cmp.Compare(a.Stage, b.Stage) })
	return policies
}
