package bamboo

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var example = regexp.MustCompile(`^Bamboo sends http://([^/]+)(\S*) to (\S+), and pacer`)

func TestOverlaps(t *testing.T) {
	for rules, want := range map[string]string{
		"path_beg /app|path_beg /app2":                      "/b takes any.example/app2 from /a",
		"path_beg /app2|path_beg /app":                      "",
		"path_beg /api|hdr(host) shop.test":                 "/b takes shop.test/api from /a",
		"hdr(host) shop.test|path_beg /api":                 "",
		"hdr(host) shop.test|base_beg shop.test/api":        "/b takes shop.test/api from /a",
		"hdr(host) a.test|hdr(host) b.test":                 "",
		"hdr(host) a.test|hdr(host) a.test":                 "", // That is a route clash.
		"hdr_end(host) .test|hdr(host) a.b.test":            "/b takes a.b.test/ from /a",
		"hdr_beg(host) www.|hdr_end(host) .test":            "/b takes www.x.test/ from /a",
		"path_beg /x|path_beg /y|hdr(host) shop.test":       "/c takes shop.test/x from /a; /c takes shop.test/y from /b",
		"path_beg /x|base_beg s.test/x|hdr(host) s.test":    "/b takes s.test/x from /a",
		"path_beg /|path /login":                            "/b takes any.example/login from /a",
		"path /login|hdr(host) shop.test":                   "/b takes shop.test/login from /a",
		"path /login|path_beg /login.css":                   "",
		"path_beg /login|path /login":                       "/b takes any.example/login from /a",
		"path /login|path_beg /login":                       "",
		"path_beg /|path_beg /a|path /a":                    "/b takes any.example/ax from /a; /c takes any.example/a from /a",
		"src 127.0.0.0/8|hdr(host) shop.test|always_false ": "",
	} {
		acls := map[string]string{}
		for i, acl := range strings.Split(rules, "|") {
			acls["/"+string(rune('a'+i))] = acl
		}
		var got []string
		problems := findOverlaps(acls)
		for _, app := range slices.Sorted(maps.Keys(problems)) {
			for _, problem := range problems[app] {
				found := example.FindStringSubmatch(problem.Message)
				got = append(got, problem.App+" takes "+found[1]+found[2]+" from "+found[3])
			}
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("%q: got %q, want %q", rules, got, want)
		}
	}
}

// TestEachExampleIsWhatBambooDoes tries the ACLs in order, with none of the package's code.
func TestEachExampleIsWhatBambooDoes(t *testing.T) {
	holds := func(acl, host, path string) bool {
		criterion, value, _ := strings.Cut(acl, " ")
		return map[string]bool{
			"hdr(host)": host == value, "hdr_end(host)": strings.HasSuffix(host, value), "hdr_beg(host)": strings.HasPrefix(host, value),
			"path": path == value, "base": host+path == value, "path_beg": strings.HasPrefix(path, value), "base_beg": strings.HasPrefix(host+path, value),
		}[criterion]
	}
	rules := rapid.SampledFrom([]string{
		"hdr(host) a.test", "hdr(host) www.a.test", "hdr_end(host) a.test", "hdr_end(host) .a.test", "hdr_end(host) .test", "hdr_beg(host) www", "hdr_beg(host) w",
		"path /", "path /x", "base a.test/xy", "path_beg /", "path_beg /x", "path_beg /xy", "base_beg a.test/x", "base_beg www.a.test/xy",
	})
	rapid.Check(t, func(t *rapid.T) {
		list, acls := rapid.SliceOfN(rules, 2, 5).Draw(t, "rules"), map[string]string{}
		for i, acl := range list {
			acls["/"+string(rune('a'+i))] = acl
		}
		for app, problems := range findOverlaps(acls) {
			for _, problem := range problems {
				found := example.FindStringSubmatch(problem.Message)
				first := slices.IndexFunc(list, func(acl string) bool { return holds(acl, found[1], found[2]) })
				if "/"+string(rune('a'+first)) != found[3] || !holds(acls[app], found[1], found[2]) {
					t.Fatalf("%s: %s", app, problem.Message)
				}
			}
		}
	})
}
