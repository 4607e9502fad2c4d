package layout

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
)

// recoverFormat1 reads the flags back from the files of a folder that has no record.
func (r *Record) recoverFormat1(text string, facts map[string]string) error {
	find := func(pattern string) string {
		if match := regexp.MustCompile(`(?m)` + pattern).FindStringSubmatch(text); match != nil {
			return match[1]
		}
		return ""
	}
	socket := find(`^ +stats socket '(.+)' mode`)
	if socket == "" {
		return errors.New(configFile + " names no admin socket")
	}
	flags := map[string]any{
		"socket":        socket,
		"user":          strings.TrimSuffix(find(`^ +user (\S+)$`)+":"+find(`^ +group (\S+)$`), ":"),
		"request-log":   find(`^ +log (\S+)`),
		"service-ports": facts["service-ports"],
	}

	var bound Config
	for address := range strings.SplitSeq(facts["bind"], "|") {
		addr, err := netip.ParseAddr(address)
		if err != nil {
			return fmt.Errorf("%s has no address to bind: %w", factsFile, err)
		}
		bound.Bind = append(bound.Bind, addr)
	}
	if !slices.Equal(bound.addresses(), Config{}.addresses()) {
		flags["bind"] = bound.Bind
	}
	var binds string
	for _, listener := range [][2]string{
		{"http-port", facts["http-port"]}, {"https-port", facts["https-port"]}, {"app-id-port", facts["app-id-port"]},
		{"", facts["service-ports"]}, {"stats-port", find(`^frontend pacer-stats .*\n.*\n +bind \S+:(\d+)`)},
	} {
		if listener[0] != "" {
			flags[listener[0]], _ = strconv.Atoi(listener[1])
		}
		if listener[1] != "" && listener[1] != "0" {
			binds += bound.bindLines(listener[1])
		}
	}
	r.IsEdited = binds != strings.Join(regexp.MustCompile(`\n[ \t]*bind[ \t]+[^'\s].*`).FindAllString(text, -1), "")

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
