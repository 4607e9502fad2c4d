package layout

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/serveropts"
)

// savedBackends reads the state's backends back from their text.
func (s *state) savedBackends() (backends []haproxy.SavedBackend) {
	for b := range s.backends.All {
		head, lines, _ := strings.Cut(b.text, "\n")
		_, section, _ := strings.Cut(head, " from "+sectionPrefix)
		backends = append(backends, haproxy.SavedBackend{Name: b.key, Profile: app.ParseProfile(section), Servers: parseServers(lines)})
	}
	for name, servers := range s.declared {
		backends = append(backends, haproxy.SavedBackend{Name: name, RulesID: servers.rulesID, Servers: parseServers(servers.lines)})
	}
	return backends
}

// parseServers is the inverse of [serverLines].
func parseServers(lines string) (servers []haproxy.ServerSpec) {
	for line := range strings.Lines(lines) {
		words := strings.Fields(line)
		if len(words) < 3 || words[0] != "server" {
			continue
		}
		if addr, err := netip.ParseAddrPort(words[2]); err == nil {
			servers = append(servers, parseServer(words[1], addr, words[3:]))
		}
	}
	return servers
}

func parseServer(name string, addr netip.AddrPort, words []string) haproxy.ServerSpec {
	has := func(keyword string) bool { return slices.Contains(words, keyword) }
	word := func(keyword string) string {
		if at := slices.Index(words, keyword); at >= 0 && at+1 < len(words) {
			return words[at+1]
		}
		return ""
	}
	number := func(keyword string) int {
		n, _ := strconv.Atoi(word(keyword))
		return n
	}
	duration := func(keyword string) time.Duration { return time.Duration(number(keyword)) * time.Millisecond }
	spec := haproxy.ServerSpec{
		Name: name, Addr: addr, ID: number("id"), Weight: number("weight"), Recovery: duration("fastinter"), SlowStart: duration("slowstart"),
		TLS: has("ssl"), Cookie: word("cookie"), HashesAddress: has("hash-key"),
		Options: app.ServerOptions{MaxConn: int32(number("maxconn")), HTTP2: has("proto") || has("alpn")},
	}
	if has("send-proxy") {
		spec.Options.SendProxy = 1
	} else if has("send-proxy-v2") {
		spec.Options.SendProxy = 2
	}
	if has("check") {
		spec.Check = &app.Check{Interval: duration("inter"), Fall: number("fall"), Port: uint16(number("port")), TLS: has("check-ssl")}
	}
	return spec
}

// runningBackends returns pacer's share of a running HAProxy. A server that the save has too keeps its options.
// Of any other, only the way to speak to it is known, so pacer will replace it if its task needs more.
func runningBackends(running *haproxy.State, saved []haproxy.SavedBackend) (backends []haproxy.SavedBackend) {
	type place struct {
		backend, server string
		id              int
	}
	known := map[place]haproxy.ServerSpec{}
	for _, b := range saved {
		for _, spec := range b.Servers {
			known[place{b.Name, spec.Name, spec.ID & haproxy.SlotMask}] = spec
		}
	}
	for name, backend := range running.Backends {
		b := haproxy.SavedBackend{Name: name, Profile: entry.OwnedProfile(running.Entries[haproxy.Owners.Key(name)])}
		isDeclared := b.Profile == app.Profile{}
		if isDeclared && !app.IsServiceName(name) {
			continue
		}
		if isDeclared && backend.ID >= app.FirstRulesID {
			b.RulesID = backend.ID
		}
		hasOwnCookies := running.Process.Can.SetCookies && backend.Mode == app.HTTP && (b.Profile.Sticky || isDeclared && !backend.LacksCookie)
		for _, server := range backend.Servers {
			if !server.IsServing() || server.Down { // A server in a file starts up.
				continue
			}
			settings := haproxy.SettingsIn(server.ID, app.ServerOptions{})
			settings.TLSToTasks = server.UsesTLS
			spec, isKnown := known[place{name, server.Name, server.ID & haproxy.SlotMask}]
			if !isKnown || spec.TLS != settings.TLSToTasks {
				spec = haproxy.NewServerSpec(server.Name, server.Addr, nil, settings, hasOwnCookies)
			}
			if !server.CheckRunning {
				spec.Check = nil // A check in a file runs from the start.
			}
			spec.ID, spec.Weight = server.ID, server.Weight
			b.Servers = append(b.Servers, spec)
		}
		backends = append(backends, b)
	}
	return backends
}

// numberServers records the options that the servers are saved with, and puts their numbers into the ids.
func numberServers(snapshot *haproxy.Snapshot) {
	var recorder serveropts.Recorder
	records := map[string]serveropts.Records{}
	for _, b := range snapshot.Backends {
		service := cmp.Or(entry.Owner.Service.Of(snapshot.Entries[haproxy.Owners.Key(b.Name)]), b.Name)
		isTaken := map[int]bool{}
		for i := range b.Servers {
			spec := &b.Servers[i]
			if spec.ID == 0 {
				continue
			}
			record := recorder.Of(spec)
			number := records[service].NumberFor(spec, record, func(n haproxy.OptionsNumber) bool { return isTaken[n.In(spec.ID)] })
			spec.ID = number.In(spec.ID)
			isTaken[spec.ID] = true
			if number.HasEntry() {
				records[service] = records[service].With(number, record)
				snapshot.Entries[entry.OptionsKey(service, number)] = record.String()
			}
		}
	}
}
