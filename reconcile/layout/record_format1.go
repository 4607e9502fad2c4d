package layout

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// recoverFormat1 reads the flags back from the files of a folder that has no record.
func (r *Record) recoverFormat1(text string, facts map[string]string) error {
	found, plain := directives(text), ""
	for _, words := range found {
		plain += strings.Join(words, " ") + "\n"
	}
	find := func(pattern string) string {
		if match := regexp.MustCompile(`(?m)` + pattern).FindStringSubmatch(plain); match != nil {
			return match[1]
		}
		return ""
	}
	socket := find(`^stats socket (.+) mode`)
	if socket == "" {
		return errors.New(configFile + " names no admin socket")
	}
	c := Config{Socket: socket, User: find(`^user (\S+)$`), Group: find(`^group (\S+)$`), Log: find(`^log (\S+)`)}
	port := func(text string) uint16 {
		ports, _ := ParsePortRange(text)
		return ports.First
	}
	c.HTTPPort, c.HTTPSPort, c.AppIDPort = port(facts["http-port"]), port(facts["https-port"]), port(facts["app-id-port"])
	c.StatsPort = port(find(`^frontend pacer-stats .*\n.*\nbind \S+:(\d+)`))
	servicePorts, _ := ParsePortRange(facts["service-ports"])
	c.ServicePorts = []PortRange{servicePorts}
	for address := range strings.SplitSeq(facts["bind"], "|") {
		addr, err := netip.ParseAddr(address)
		if err != nil {
			return fmt.Errorf("%s has no address to bind: %w", olderFactsFile, err)
		}
		c.Bind = append(c.Bind, addr)
	}
	written, err := c.fillInFormat1()
	if err != nil {
		return err
	}
	r.Edit = describeEdit(directives(written), found)
	r.IsEdited = r.Edit != ""

	flags := map[string]any{
		"socket": c.Socket, "user": strings.TrimSuffix(c.User+":"+c.Group, ":"), "request-log": c.Log,
		"http-port": c.HTTPPort, "https-port": c.HTTPSPort, "app-id-port": c.AppIDPort, "stats-port": c.StatsPort,
		"service-ports": facts["service-ports"], "no-tls-passthrough": false,
	}
	if !slices.Equal(c.addresses(), Config{}.addresses()) {
		flags["bind"] = c.Bind
	}
	// The version is the oldest that the files allow. Spares stay, since they may be for the Data Plane API.
	count, byProfile := recoverSpares(facts)
	flags["haproxy-version"], flags["spare-profile"] = "2.6", byProfile
	if facts["dynamic"] == "true" {
		flags["haproxy-version"] = "3.4"
	}
	if count > 0 || facts["dynamic"] != "true" {
		flags["spare-backends"] = count
	}
	for name, value := range flags {
		r.Flags[name], _ = json.Marshal(value) // These types cannot fail.
	}
	return nil
}

//go:embed format1.cfg.tmpl
var format1Template string

// fillInFormat1 returns the directives that format 1 had for a configuration.
func (c Config) fillInFormat1() (string, error) {
	var text strings.Builder
	tmpl, err := template.New(configFile).Funcs(template.FuncMap{
		"map": Map, "section": Section, "binds": c.bindLines, "servicePorts": c.servicePorts,
		"format1Tables": func() []haproxy.Table {
			return []haproxy.Table{haproxy.Layout, haproxy.Owners, olderServices, haproxy.Checks, olderAllow, haproxy.Hosts, haproxy.Ports, haproxy.AppIDs}
		},
		"format1Profiles": func() []app.Profile {
			return slices.DeleteFunc(app.Profiles(), func(p app.Profile) bool { return p.Idle != "" || p.Balance == app.ByKey })
		},
	}).Parse(format1Template)
	if err == nil {
		err = tmpl.Execute(&text, c)
	}
	return text.String(), err
}

// directives returns the lines of a configuration that HAProxy heeds, each as its words.
func directives(text string) (lines [][]string) {
	for line := range strings.Lines(text) {
		if words, _ := splitLine(line); len(words) > 0 {
			lines = append(lines, words)
		}
	}
	return lines
}

// describeEdit is empty if a file has just the directives that were written. It quotes only the first words of
// one, as the rest may be a secret.
func describeEdit(written, found [][]string) string {
	at := 0
	for at < min(len(written), len(found)) && slices.Equal(written[at], found[at]) {
		at++
	}
	quote := func(words []string) string {
		return fmt.Sprintf("%.60q", strings.Join(words[:min(len(words), 2)], " "))
	}
	switch {
	case len(found) < len(written):
		return "it lacks a line that begins " + quote(written[at])
	case at < len(found):
		return "pacer never wrote its line that begins " + quote(found[at])
	default:
		return ""
	}
}

// recoverSpares returns the argument of [Spares] that explains the most profiles, and the counts of the others.
func recoverSpares(facts map[string]string) (count int, byProfile map[string]int) {
	found := map[app.Profile]int{}
	for _, profile := range app.Profiles() {
		if n, err := strconv.Atoi(facts[sparesFact+profile.String()]); err == nil {
			found[profile] = n
		}
	}
	for _, candidate := range app.Profiles() {
		others, expected := map[string]int{}, Spares(found[candidate])
		for profile, n := range found {
			if n != expected[profile] {
				others[profile.String()] = n
			}
		}
		if byProfile == nil || len(others) < len(byProfile) {
			count, byProfile = found[candidate], others
		}
	}
	return count, byProfile
}
