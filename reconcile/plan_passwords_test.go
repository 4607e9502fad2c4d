package reconcile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/policy"
)

// withUsers takes a letter for each, and none for no password.
func withUsers(users string) func(*app.Service) {
	return func(s *app.Service) {
		var logins string
		for _, user := range users {
			logins += string(user) + ":$1$$" + strings.Repeat("a", 22) + "\n"
		}
		if setting, err := policy.Password.Parse("", policy.Port{Second: logins, Items: new(int)}); err == nil {
			s.Policies = s.Policies.With(policy.Password, setting)
		}
	}
}

// usersOf reads the entries as HAProxy does, and returns who gets to a path of a.test. "?" is a stranger.
func (h *fakeHAProxy) usersOf(path string) (users string) {
	value := h.entries[haproxy.Hosts.Key("a.test"+path)]
	service, _, _ := strings.Cut(value, "|")
	binding := h.entries[haproxy.Bindings.Key(service)]
	_, lender, isLent := strings.Cut(value, "|password:")
	switch {
	case binding == "" || strings.Contains(value, "|closed|"):
		return ""
	case isLent:
		service, _, _ = strings.Cut(lender, "|")
	case !strings.Contains(binding, "|password|"):
		return "?abc"
	}
	generation := h.entries[haproxy.Policies.Key(service+"/password/set")]
	for _, user := range "abc" {
		if h.entries[haproxy.Sets.Key(fmt.Sprintf("%s%X/", generation, user))] != "" {
			users += string(user)
		}
	}
	return users
}

func TestNoChangeOfPasswordsAdmitsWhomNeitherSideDoes(t *testing.T) {
	paths := []string{"/", "/a", "/a/b"}
	rapid.Check(t, func(t *rapid.T) {
		h := newFake(true, 0)
		var before, during [3]string
		for round := range 3 {
			var apps []app.App
			var lists []string
			for n, path := range paths {
				lists = append(lists, rapid.SampledFrom([]string{"", "", "a", "ab", "c"}).Draw(t, "users"))
				apps = append(apps, appAt(n, path, withUsers(lists[n])))
			}
			h.after = func(haproxy.Command) {
				for n, path := range paths {
					during[n] += h.usersOf(path)
				}
			}
			forceApply(t, h, apps...)
			for n, path := range paths {
				// marathon-lb asks for every password above a path. pacer can if one list lies within all the others.
				want := "?abc"
				for _, list := range lists[:n+1] {
					if list != "" {
						want = strings.Map(func(user rune) rune { return map[bool]rune{true: user, false: -1}[strings.ContainsRune(list, user)] }, want)
					}
				}
				got := h.usersOf(path)
				if got != want && (got != "" || slices.Contains(lists[:n+1], want)) {
					t.Fatalf("with %q, %s admits %q, want %q", lists, path, got, want)
				}
				if extra := strings.Trim(during[n], before[n]+got); round > 0 && extra != "" {
					t.Fatalf("on the way from %q to %q, %s admitted %q", before[n], got, path, extra[:1])
				}
				before[n], during[n] = got, ""
			}
		}
	})
}

func TestASuspendedAppKeepsItsPasswordToItself(t *testing.T) {
	h := newFake(true, 0)
	forceApply(t, h, appAt(0, "/", func(s *app.Service) { withUsers("a")(s); s.IsSuspended = true }), appAt(1, "/a", nil))
	if got := h.usersOf("/") + " " + h.usersOf("/a"); got != "a ?abc" {
		t.Errorf("they admit %q", got)
	}
}
