package app

import (
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/policy"
)

// Profile is all that HAProxy fixes when a backend is made.
type Profile struct {
	Mode    Mode
	Balance Balance
	// Sticky and HTTPCheck apply in [HTTP] mode only.
	Sticky    bool
	HTTPCheck bool
	// Idle applies in [TCP] mode only.
	Idle Idle
}

// Idle is how long a TCP connection may be silent. HAProxy cannot take that from a map, so there are
// few choices. The zero value keeps the configuration's own, which is an hour.
type Idle string

// The longer choices, as HAProxy spells them.
const (
	IdleDay     Idle = "1d"
	IdleLongest Idle = "24d"
)

// Mode is the protocol that a backend speaks.
type Mode string

// The modes, as HAProxy spells them.
const (
	HTTP Mode = "http"
	TCP  Mode = "tcp"
)

// Balance is a load-balancing algorithm.
type Balance string

// The algorithms that have profiles, as HAProxy spells them.
const (
	RoundRobin Balance = "roundrobin"
	LeastConn  Balance = "leastconn"
	BySource   Balance = "source"
	// ByKey hashes the part of a request that the service's policy.BalanceKey names. It is for [HTTP] mode only.
	ByKey Balance = "hash"
)

// KeylessBalances lists the algorithms that need no key from a request.
func KeylessBalances() []Balance { return []Balance{RoundRobin, LeastConn, BySource} }

// ParseBalance reads the arguments of HAProxy's "balance". Only [ByKey] comes with a key.
func ParseBalance(text string) (Balance, policy.Setting, error) {
	if balance := Balance(strings.ToLower(text)); slices.Contains(KeylessBalances(), balance) {
		return balance, policy.Setting{}, nil
	}
	key, err := policy.BalanceKey.Parse(text, policy.Port{})
	return ByKey, key, err
}

// Hashes reports whether the algorithm places the servers on a ring.
func (b Balance) Hashes() bool { return b == BySource || b == ByKey }

// IsMetBy reports whether an operator's backend with some algorithm balances as this one asks.
func (b Balance) IsMetBy(other Balance) bool {
	return b == other || b == ByKey && (other == "uri" || other == "hdr" || other == "url_param")
}

// Profiles lists every valid profile.
func Profiles() []Profile {
	var all []Profile
	for _, balance := range append(KeylessBalances(), ByKey) {
		all = append(all,
			Profile{Mode: HTTP, Balance: balance},
			Profile{Mode: HTTP, Balance: balance, HTTPCheck: true},
			Profile{Mode: HTTP, Balance: balance, Sticky: true},
			Profile{Mode: HTTP, Balance: balance, Sticky: true, HTTPCheck: true},
		)
		if balance == ByKey {
			continue
		}
		all = append(all,
			Profile{Mode: TCP, Balance: balance},
			Profile{Mode: TCP, Balance: balance, Idle: IdleDay},
			Profile{Mode: TCP, Balance: balance, Idle: IdleLongest},
		)
	}
	return all
}

// String returns a name such as "http-roundrobin-sticky-httpchk".
func (p Profile) String() string {
	name := string(p.Mode) + "-" + string(p.Balance)
	if p.Sticky {
		name += "-sticky"
	}
	if p.HTTPCheck {
		name += "-httpchk"
	}
	if p.Idle != "" {
		name += "-" + string(p.Idle)
	}
	return name
}

var profilesByName = func() map[string]Profile {
	byName := map[string]Profile{}
	for _, profile := range Profiles() {
		byName[profile.String()] = profile
	}
	return byName
}()

// ParseProfile is the inverse of [Profile.String]. It returns the zero profile for any other text.
func ParseProfile(name string) Profile { return profilesByName[name] }
