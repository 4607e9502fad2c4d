package entry

import (
	"cmp"
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/route"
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

// AllowKeys spells address ranges as prefixes of an IPv6 address in hexadecimal. A range that ends
// inside a digit takes a key for each value of that digit.
func AllowKeys(service string, ranges []netip.Prefix) []haproxy.Key {
	const hexDigits = "0123456789ABCDEF"
	keys, name := make([]haproxy.Key, 0, CountAllowKeys(ranges)), []byte(service+"/")
	for _, prefix := range ranges {
		address, digits := prefix.Masked().Addr().As16(), (prefix.Bits()+128-prefix.Addr().BitLen()+3)/4
		name = name[:len(service)+1]
		for i := range digits {
			name = append(name, hexDigits[address[i/2]>>(4-i%2*4)&15])
		}
		keys = append(keys, haproxy.Allow.Key(string(name)))
		for range keysOfRange(prefix) - 1 {
			name[len(name)-1] = hexDigits[strings.IndexByte(hexDigits, name[len(name)-1])+1]
			keys = append(keys, haproxy.Allow.Key(string(name)))
		}
	}
	return keys
}

func keysOfRange(prefix netip.Prefix) int { return 1 << ((4 - prefix.Bits()%4) % 4) }

// CountAllowKeys returns how many keys [AllowKeys] would make.
func CountAllowKeys(ranges []netip.Prefix) (count int) {
	for _, prefix := range ranges {
		count += keysOfRange(prefix)
	}
	return count
}

// AllowedRange is the inverse of AllowKeys, for one key.
func AllowedRange(key haproxy.Key) (netip.Prefix, bool) {
	_, digits, _ := strings.Cut(key.Name, "/")
	address, err := hex.DecodeString(digits + strings.Repeat("0", max(0, 32-len(digits))))
	addr, _ := netip.AddrFromSlice(address)
	return netip.PrefixFrom(addr, 4*len(digits)), err == nil && addr.Is6()
}

// ServiceOf returns the service that an entry belongs to, or "" if the entry is not pacer's.
func ServiceOf(key haproxy.Key, value string) string {
	var service string
	switch key.Table {
	case haproxy.Services:
		service = key.Name
	case haproxy.Checks:
		service, _, _ = strings.Cut(key.Name, "/")
		service = cmp.Or(Check.Service.Of(value), service)
	case haproxy.Allow:
		service, _, _ = strings.Cut(key.Name, "/")
	case haproxy.Owners, haproxy.Hosts, haproxy.Ports, haproxy.AppIDs:
		if name, _, isOurs := strings.Cut(value, "|"); isOurs {
			service = name
		}
		if strings.HasPrefix(service, ClosedPrefix) && Route.Access.Of(value) == accessWords[route.Closed] {
			service = service[len(ClosedPrefix):]
		}
	case haproxy.Layout:
	}
	if !app.IsServiceName(service) {
		return ""
	}
	return service
}

// noText stands for an empty text in a value.
const noText = "-"

// SettingsValue binds a service to its backend, with all that the rules need to know of it.
func SettingsValue(backend string, s *app.Service) string {
	var v Value
	f := &Settings
	v[f.Backend], v[f.Refusal] = backend, "open"
	if len(s.Allow) > 0 {
		v[f.Refusal] = map[app.Mode]string{app.HTTP: "deny", app.TCP: "reject"}[s.Profile.Mode]
	}
	v[f.Redirect], v[f.HSTS] = flagField(s.HTTP.RedirectToHTTPS), flagField(s.HTTP.HSTS)
	v[f.StripPrefix] = cmp.Or(s.HTTP.StripPrefix, noText)
	v[f.LocationPrefix] = cmp.Or(strings.TrimSuffix(s.HTTP.LocationPrefix, "/"), noText)
	v[f.RootRedirect], v[f.RootHosts] = cmp.Or(s.HTTP.RootRedirect, noText), s.HTTP.RootHosts
	v[f.ServerTimeout] = strconv.FormatInt(s.HTTP.ServerTimeout.Milliseconds(), 10)
	v[f.TunnelTimeout] = strconv.FormatInt(s.HTTP.TunnelTimeout.Milliseconds(), 10)
	return v.String()
}

// ParseSettings is the inverse of SettingsValue, but for the backend and the allow list.
func ParseSettings(value string) (options app.HTTPOptions, isRestricted bool) {
	text := func(field Field) string {
		if text := field.Of(value); text != noText {
			return text
		}
		return ""
	}
	duration := func(field Field) time.Duration {
		milliseconds, _ := strconv.Atoi(field.Of(value))
		return time.Duration(milliseconds) * time.Millisecond
	}
	f := &Settings
	return app.HTTPOptions{
		RedirectToHTTPS: text(f.Redirect) == "1", HSTS: text(f.HSTS) == "1",
		StripPrefix: text(f.StripPrefix), LocationPrefix: text(f.LocationPrefix), RootRedirect: text(f.RootRedirect), RootHosts: text(f.RootHosts),
		ServerTimeout: duration(f.ServerTimeout), TunnelTimeout: duration(f.TunnelTimeout),
	}, text(f.Refusal) == "deny" || text(f.Refusal) == "reject"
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
