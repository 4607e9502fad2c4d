package marathon_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pacer/pacer/marathon"
)

// readUnposted describes each app as its id, instances, services and problems. A stand-in is "#" and its position.
func readUnposted(t *testing.T, definition string) (string, error) {
	t.Helper()
	source, standIns, err := marathon.Unposted(strings.NewReader(definition), marathon.Options{})
	if err != nil {
		return "", err
	}
	list, err := source.Apps(t.Context())
	if err != nil {
		t.Fatalf("the definition was accepted, but: %v", err)
	}
	var words []string
	for _, app := range list.Apps {
		words = append(words, fmt.Sprint(app.ID, " x", app.Instances))
		for _, service := range app.Services {
			words = append(words, service.Name)
		}
		for _, problem := range app.Problems {
			words = append(words, "!"+string(problem.Code))
		}
	}
	return regexp.MustCompile(`\d{5}`).ReplaceAllStringFunc(strings.Join(words, " "), func(number string) string {
		port, _ := strconv.ParseUint(number, 10, 16)
		if n, isStandIn := standIns[uint16(port)]; isStandIn {
			return fmt.Sprint("#", n)
		}
		return number
	}), nil
}

var unpostedCases = [][2]string{
	{`{"id": "a", EXT}}`, "/a x1 a_#0"},
	{`{"id": "a/", "instances": 0, "ports": [0, 20001, 0], EXT}}`, "/a x0 a_#0 a_20001 a_#2"},
	{`{"id": "a", "portDefinitions": [], EXT, "HAPROXY_0_VHOST": "a.test"}}`, "/a x1 !bad-label"},
	{`{"id": "a", "portDefinitions": [{}, {}], EXT, "HAPROXY_1_PORT": "20001"}}`, "/a x1 a_#0 a_20001"},
	{`{"id": "a", "networks": [{"mode": "container"}], EXT}}`, "/a x1 a_#0"},
	{`{"id": "a", "networks": [{"mode": "container"}], "container": {"portMappings": []}, EXT}}`, "/a x1"},
	{`{"id": "a", "ports": [0, 0], "container": {"docker": {"network": "BRIDGE", "portMappings": [{"servicePort": 81}]}}, EXT}}`, "/a x1 a_81 a_#1"},
	{`{"id": "a", "ports": [81], "container": {"docker": {"network": "BRIDGE", "portMappings": [{"containerPort": 80}]}}, EXT}}`, "/a x1 a_#0"},
	{`{"id": "a", "ipAddress": {}, "container": {"portMappings": [{"servicePort": 81}]}, EXT}}`, "/a x1 a_81"},
	{`{"id": "a", "ipAddress": {"discovery": {"ports": [{"protocol": "udp"}, {"number": 80}]}}, EXT}}`, "/a x1 a_#1"},
	{`{"id": "p", "containers": [{"endpoints": [{"name": "web"}]}], EXT, "HAPROXY_0_PORT": "81"}}`, "/p x1 p_81"},
	{`{"id": "p", "containers": [{"endpoints": [{"name": "web"}]}], EXT}}`, "/p x1 !bad-label"},
	{`{"id": "g", "groups": [{"id": "h", "apps": [{"id": "a", EXT}}, {"id": "../b"}, {"id": "/g/h/c"}]}], "pods": [{"id": "a", "containers": []}]}`,
		"/g/a x1 /g/b x1 /g/h/a x1 g_h_a_#0 /g/h/c x1"},
	{`[{"id": "a"}, {"app": {"id": "b", "tasksRunning": 2, EXT}}}]`, "/a x1 /b x1 b_#0"},
	{`{"id": "a", "env": {"HAPROXY_GROUP": "external"}}`, "/a x1"},
	{`{"id": "a", "labels": {"HAPROXY_0_VHOST": "a.test"}}`, "/a x1 !bad-label"},
	{`{"id": "a", "labels": {"HAPROXY_GROUP": "extrenal"}}`, "/a x1 !bad-label"},
	{`{"id": "a", EXT, "HAPROXY_0_PORT": 81}}`, "/a x1 a_81 !bad-label"},

	{"{\r\n  \"id\": \"é\" x", "error: line 2, column 13: it is not valid JSON"},
	{"\ufeff{\"id\": \"a\",\n}", "error: line 2, column 1:"},
	{"{\n\t“id”: 1}", "error: line 2, column 2: it is not valid JSON: invalid character U+201C"},
	{"{\"id\": \"a\"\n\n", "error: line 1, column 11: it is not valid JSON: unexpected end"},
	{"", "error: line 1, column 1:"},
	{"null", `error: "null" is not an app`},
	{`{"name": "a"}`, `error: an app, a pod or a group has no "id"`},
	{`{"id": "a", "ports": ["80"]}`, `error: /a: the field "ports.0" has an unexpected string`},
	{`[{"id": "a"}, {"id": "/a"}]`, "error: /a is defined twice"},
	{strings.Repeat("[", 40) + strings.Repeat("]", 40), "error: its groups are nested more than 32 deep"},
}

const external = `"labels": {"HAPROXY_GROUP": "external"`

func TestUnpostedIsWhatMarathonWouldStore(t *testing.T) {
	for _, c := range unpostedCases {
		got, err := readUnposted(t, strings.ReplaceAll(c[0], "EXT", external))
		if err == nil && got != c[1] || err != nil && !strings.HasPrefix("error: "+err.Error(), c[1]) {
			t.Errorf("%s: got %q and %v, want %q", c[0], got, err, c[1])
		}
	}
}

func TestUnpostedRefusesWhatIsTooLarge(t *testing.T) {
	for definition, want := range map[string]string{
		strings.Repeat(" ", 32<<20+1):                                   "over the limit",
		`{"id": "a", "ports": [0` + strings.Repeat(",0", 50_000) + "]}": "too many service ports",
	} {
		if _, err := readUnposted(t, definition); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzUnposted(f *testing.F) {
	for _, c := range unpostedCases {
		f.Add(strings.ReplaceAll(c[0], "EXT", external))
	}
	f.Fuzz(func(t *testing.T, definition string) { _, _ = readUnposted(t, definition) })
}
