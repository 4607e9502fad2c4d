package entry

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// OwnerValue says whose a backend is, and what it was made for.
func OwnerValue(service string, profile app.Profile) string {
	var v Value
	v[Owner.Service], v[Owner.Profile] = service, profile.String()
	return v.String()
}

// OwnedProfile returns the profile in an owner's value, or the zero profile.
func OwnedProfile(value string) app.Profile { return app.ParseProfile(Owner.Profile.Of(value)) }

// CheckValue says what a backend's checks request. It is empty if they only connect.
func CheckValue(path, host string) string {
	if host == "" || path == "" {
		return path
	}
	var v Value
	v[Check.Path], v[Check.Host] = path, host
	return v.String()
}

// ServerCheckKey names the entry that gives one server another check request than its backend's.
func ServerCheckKey(backend, server string) haproxy.Key {
	return haproxy.Checks.Key(backend + "/" + server)
}

// ServerCheckValue adds to a [CheckValue] the service, which the name of a spare backend does not tell.
func ServerCheckValue(request, service string) string {
	var v Value
	v[Check.Path], v[Check.Host], v[Check.Service] = Check.Path.Of(request), Check.Host.Of(request), service
	return v.String()
}

func flagField(on bool) string { return strconv.FormatInt(order.Bit(on), 10) }

// OptionsKey names the entry with a set of server options.
func OptionsKey(service string, number haproxy.OptionsNumber) haproxy.Key {
	return haproxy.Options.Key(service + "/" + strconv.Itoa(int(number)))
}

// NumberOf is the inverse of [OptionsKey].
func NumberOf(key haproxy.Key) haproxy.OptionsNumber {
	_, digits, _ := strings.Cut(key.Name, "/")
	number, _ := strconv.Atoi(digits)
	return haproxy.OptionsNumber(number)
}

// ServiceOf returns the service that an entry belongs to, or "" if the entry is not pacer's.
func ServiceOf(key haproxy.Key, value string) string {
	var service string
	switch key.Table {
	case haproxy.Bindings:
		service = key.Name
	case haproxy.Checks:
		service, _, _ = strings.Cut(key.Name, "/")
		service = cmp.Or(Check.Service.Of(value), service)
	case haproxy.Options, haproxy.Policies, haproxy.Sets:
		service, _, _ = strings.Cut(key.Name, "/")
	case haproxy.Owners, haproxy.Hosts, haproxy.Ports, haproxy.AppIDs:
		if name, _, isOurs := strings.Cut(value, "|"); isOurs {
			service = name
		}
	case haproxy.Layout, haproxy.Blocks:
	}
	if !app.IsServiceName(service) {
		return ""
	}
	return service
}

// maxGroups keeps the entry of an origin well within what HAProxy takes.
const maxGroups = 16

// OriginKey names the entry that records a service's origin.
func OriginKey(service string) haproxy.Key { return haproxy.Checks.Key(service + "/origin") }

// OriginValue is the kind and the groups, as in "pod,external,internal". It is empty for an app of the
// default group, so that most services need no entry.
func OriginValue(o app.Origin) string {
	groups := o.GroupWords()
	if !o.IsPod && slices.Equal(groups, []string{app.DefaultGroup}) {
		return ""
	}
	kind := "app"
	if o.IsPod {
		kind = "pod"
	}
	return kind + "," + strings.Join(groups[:min(len(groups), maxGroups)], ",")
}

// ParseOrigin is the inverse of [OriginValue].
func ParseOrigin(value string) app.Origin {
	words := strings.Split(value, ",")
	return app.Origin{IsPod: words[0] == "pod", Groups: words[1:]}
}
