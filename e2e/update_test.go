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
	released, current := formatOnePacer(t), pacerBinary(t)
	// A folder has its own path and save, and the flags that cannot be recovered may be spelt otherwise.
	ownFacts := regexp.MustCompile(`(?m)^(folder |flag\.| +default-path origin ).*\n`)
	read := func(dir string) (all string) {
		for _, name := range []string{"00-pacer.cfg", "pacer-layout.map", "90-pacer-backends.cfg"} {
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
		current.Run(append([]string{"config", "--out", fresh}, strings.Fields(flags)...)...)
		if out := current.Run("config", "--update", "--out", updated); out.Status != 0 || read(updated) != read(fresh) {
			t.Errorf("%s: the update differs from a new folder: %+v", flags, out)
		}
	}

	dir := t.TempDir()
	released.Run("config", "--out", dir, "--haproxy-version", "3.4")
	terminal{t: t, dir: dir}.run("sed", "-i", "s/0.0.0.0:80$/0.0.0.0:81/", "00-pacer.cfg")
	if out := current.Run("config", "--update", "--out", dir); out.Status != 1 || !strings.Contains(out.Stderr, "edited by hand") {
		t.Errorf("a port that was moved by hand: %+v", out)
	}
}
