package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestUpdateRecoversTheFlagsOfFormatOne compares an updated folder of the release with a new one.
func TestUpdateRecoversTheFlagsOfFormatOne(t *testing.T) {
	t.Parallel()
	released, current := releasedPacer(t, "1"), pacerBinary(t)
	// A folder has its own path and save, and the flags that cannot be recovered may be spelt otherwise.
	ownFacts := regexp.MustCompile(`(?m)^(folder |flag\.| +default-path origin ).*\n`)
	read := func(dir string) (all string) {
		for _, name := range []string{"00-pacer.cfg", "pacer-facts.map", "90-pacer-backends.cfg"} {
			text, err := os.ReadFile(filepath.Join(dir, name))
			if err != nil {
				t.Fatal(err)
			}
			before, _, _ := strings.Cut(string(text), "# The flags that")
			all += ownFacts.ReplaceAllString(before, "")
		}
		return all
	}
	for _, flags := range []string{
		"--haproxy-version 3.4",
		"--haproxy-version 3.4 --dataplane --user :staff --request-log stdout --stats-port 0 --service-ports 3306",
		"--haproxy-version 3.0 --user a:b --request-log [::1]:514 --bind ::1 --bind 127.0.0.1 --stats-port 81 --socket /a/b.sock --spare-backends 0",
		"--haproxy-version 2.6 --user a --http-port 0 --https-port 1 --app-id-port 0 --service-ports 0 --spare-backends 9 --spare-profile http-roundrobin=3,tcp-source=0",
	} {
		updated, fresh := t.TempDir(), t.TempDir()
		released.Run(append([]string{"config", "--out", updated}, strings.Fields(flags)...)...)
		current.Run(append([]string{"config", "--out", fresh, withPassthrough}, strings.Fields(flags)...)...)
		if out := current.Run("config", "--update", "--out", updated); out.Status != 0 || read(updated) != read(fresh) {
			t.Errorf("%s: the update differs from a new folder: %+v", flags, out)
		}
	}

	for edit, want := range map[string]string{
		"s/0.0.0.0:80$/0.0.0.0:81/":                  `never wrote its line that begins "bind 0.0.0.0:81"`,
		"s/client 30s/client 50s/":                   `never wrote its line that begins "timeout client"`,
		"/stats enable/a\\    stats auth ops:s3cret": `never wrote its line that begins "stats auth"`,
		"/stats enable/a\\    http-request deny":     `never wrote its line that begins "http-request deny"`,
		"/redispatch/d":                              `lacks a line that begins "option redispatch"`,
		"s/^ */\t/; s/$/ # A note.\r/":               "",
	} {
		dir := t.TempDir()
		released.Run("config", "--out", dir, "--haproxy-version", "3.4")
		terminal{t: t, dir: dir}.run("sed", "-i", edit, "00-pacer.cfg")
		out := current.Run("config", "--update", "--out", dir)
		if (out.Status == 0) != (want == "") || !strings.Contains(out.Stderr, want) || strings.Contains(out.Stderr, "s3cret") {
			t.Errorf("after %s: %+v", edit, out)
		}
	}
}
