package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
)

func TestMistakesAboutBambooAreNamed(t *testing.T) {
	const file = `{
		"Marathon": {"Endpoint": "http://127.0.0.1:1,http://127.0.0.1:2", "User": "bamboo", "Password": "hunter2"},
		"Bamboo": {"Zookeeper": {"Host": "127.0.0.1:3,127.0.0.1:4", "Path": "/state"}}
	}`
	saved := func(text string) string { return save(t, filepath.Join(t.TempDir(), "production.json"), text) }
	for want, args := range map[string][]string{
		"is not Bamboo's JSON file":   {"--bamboo-config", saved(file + ",")},
		"has no Marathon.Endpoint":    {"--bamboo-config", saved(strings.ReplaceAll(file, "http://", ""))},
		"lacks Bamboo.Zookeeper.Host": {"--bamboo-config", saved("{}"), "--marathon", "-"},
		"--bamboo has no path":        {"--bamboo", "zk://u:hunter2@127.0.0.1:3", "--marathon", "-"},
		"not a ZooKeeper URL":         {"--bamboo", "127.0.0.1:3/state", "--marathon", "-"},
		"--strict-mode is about":      {"--bamboo-config", saved(file), "--strict-mode"},
	} {
		got := runPacer(t, "", append([]string{"plan"}, args...)...)
		if got.status != int(console.ExitUsage) || !strings.Contains(got.stderr, want) || strings.Contains(got.stderr, "hunter2") {
			t.Errorf("%q: got %+v, want %q", args, got, want)
		}
	}
}
