package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const bambooFile = `{
	"Marathon": {"Endpoint": "http://127.0.0.1:1,http://127.0.0.1:2", "User": "bamboo", "Password": "hunter2"},
	"Bamboo": {"Zookeeper": {"Host": "127.0.0.1:3,127.0.0.1:4", "Path": "/state"}},
	"StatsD": {"Enabled": false, "Host": "127.0.0.1:5", "Prefix": "lb."}
}`

func saveBambooFile(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "production.json")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestFlagsWinOverBamboosVariablesAndThoseOverItsFile(t *testing.T) {
	const nodes, rules = "[http://127.0.0.1:1,http://127.0.0.1:2]", "zk://127.0.0.1:3,127.0.0.1:4/state"
	for name, test := range map[string]struct {
		flags Flags
		env   []string
		want  string
	}{
		"file": {env: []string{"MARATHON_ENDPOINT="}, want: nodes + " bamboo:hunter2 " + rules + " /lb."},
		"variables": {
			env: []string{
				"MARATHON_ENDPOINT=http://127.0.0.1:6", "MARATHON_USER=u", "MARATHON_PASSWORD=p", "BAMBOO_ZK_HOST=127.0.0.1:7",
				"BAMBOO_ZK_PATH=/other", "STATSD_ENABLED= True", "STATSD_HOST=127.0.0.1:8", "STATSD_PREFIX=x",
			},
			want: "[http://127.0.0.1:6] u:p zk://127.0.0.1:7/other 127.0.0.1:8/x",
		},
		"flags": {
			flags: Flags{Marathon: MarathonFlags{Marathon: []string{"apps.json"}, MarathonUser: "me"}, Bamboo: bambooFlags{Bamboo: "zk://127.0.0.1/mine"}},
			env:   []string{"MARATHON_ENDPOINT=http://127.0.0.1:6"},
			want:  "[apps.json] me:hunter2 zk://127.0.0.1/mine /lb.",
		},
		"a token": {flags: Flags{Marathon: MarathonFlags{MarathonToken: "t"}}, want: nodes + " : " + rules + " /lb."},
	} {
		t.Run(name, func(t *testing.T) {
			for _, variable := range test.env {
				key, value, _ := strings.Cut(variable, "=")
				t.Setenv(key, value)
			}
			f, w := test.flags, new(Wiring)
			f.Bamboo.BambooConfig = saveBambooFile(t, bambooFile)
			err := f.adoptBambooConfig(w)
			m := f.Marathon
			if got := fmt.Sprintf("%v %s:%s %s %s/%s", m.Marathon, m.MarathonUser, m.MarathonPassword, f.Bamboo.Bamboo, w.Statsd, w.StatsdPrefix); got != test.want || err != nil {
				t.Errorf("got %q (%v), want %q", got, err, test.want)
			}
		})
	}
}
