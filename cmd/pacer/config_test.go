package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// configure runs "pacer config" on a folder, and returns what it said, with single spaces, and what it wrote.
func configure(t *testing.T, dir string, status int, args string) (said, written string) {
	t.Helper()
	got := runPacer(t, "", append([]string{"config", "--out", dir}, strings.Fields(args)...)...)
	if got.status != status {
		t.Fatalf("config %s: want the status %d, got %+v", args, status, got)
	}
	// Each folder has its own path, and each save its own name.
	ownLines := regexp.MustCompile(`(?m)^(folder| +default-path origin) .*\n`)
	for _, name := range []string{"00-pacer.cfg", "pacer-facts.map", "90-pacer-backends.cfg", "pacer-trusted.list"} {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		written += ownLines.ReplaceAllString(string(text), "")
	}
	return regexp.MustCompile(` +`).ReplaceAllString(got.stdout+got.stderr, " "), written
}

func requireText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func save(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAnUpdateWritesWhatAllTheFlagsWould(t *testing.T) {
	first, dir := t.TempDir(), t.TempDir()
	t.Chdir(first)
	save(t, "site", "timeout client 7s")
	const flags = "--haproxy-version 3.0 --socket a.sock --user a:b --request-log stdout --bind 127.0.0.1 --bind ::1 --http-port 8080 " +
		"--https-port 0 --service-ports 3306,10000-10001 --spare-backends 0 --spare-profile tcp-source=2 --dataplane " +
		"--trusted-proxy 127.0.0.8 --proxy-protocol --defaults site "
	_, before := configure(t, dir, 0, flags)
	_, want := configure(t, t.TempDir(), 0, strings.Replace(flags, "--proxy-protocol", "--stats-port 9999 --app-id-port 0", 1))

	t.Chdir(t.TempDir())
	said, after := configure(t, dir, 0, "--update")
	if requireText(t, said, "No flag changed, and 00-pacer.cfg is the same."); after != before {
		t.Error("an update with no flag changed the folder")
	}
	t.Setenv("PACER_APP_ID_PORT", "0")
	said, after = configure(t, dir, 0, "--update --stats-port 9999 --proxy-protocol=false")
	requireText(t, said, "Changed:\n --app-id-port 9091 -> 0\n --proxy-protocol true -> (not set)\n --stats-port 9090 -> 9999\n\n",
		"on 127.0.0.1 and ::1:\n 8080 --http-port", "\n 9999 --stats-port", "\n 3306 --service-ports", "\n 10000-10001 --service-ports")
	if after != want {
		t.Errorf("got:\n%s\nwant:\n%s", after, want)
	}

	save(t, filepath.Join(first, "site"), "timeout client 8s")
	said, after = configure(t, dir, 0, "--update")
	requireText(t, said+after, "No flag changed, but 00-pacer.cfg did", "timeout client 8s")
}

func TestAGivenListReplacesTheRecordedOne(t *testing.T) {
	dir := t.TempDir()
	configure(t, dir, 0, "--haproxy-version 3.4 --bind 127.0.0.1 --bind ::1 --trusted-proxy 127.0.0.8 --spare-profile tcp-source=2")
	said, _ := configure(t, dir, 0, "--update --bind * --trusted-proxy= --spare-profile http-source=1")
	requireText(t, said, "--bind 127.0.0.1,::1 -> *\n", "--trusted-proxy 127.0.0.8 -> (not set)\n", "tcp-source=2 -> http-source=1\n", "on all addresses")
}

func TestForceSaysWhichFlagsItDrops(t *testing.T) {
	dir := t.TempDir()
	configure(t, dir, 0, "--haproxy-version 3.4 --http-port 8080 --socket /a.sock")
	said, _ := configure(t, dir, 0, "--force --haproxy-version 3.4")
	requireText(t, said, "Changed:\n --http-port 8080 -> 80\n --socket /a.sock -> /run/haproxy/admin.sock\n\n")
}

func TestAnUpdateRefusesWhatItCannotKeep(t *testing.T) {
	said, _ := configure(t, t.TempDir(), 1, "--update")
	requireText(t, said, "no configuration to update")

	for _, c := range []struct{ old, edited, refusal string }{
		{":8080", ":8081", "edited by hand"},
		{"# --user", "listen mine\n# --user", "edited by hand"},
		{"# --user", "# --newer 1\n# --user", "--newer, which this pacer does not know"},
		{"# --http-port 8080", `# --http-port "x"`, "not valid for that flag"},
		{"# --http-port 8080", "# --http-port {", "damaged record"},
		{"# The flags that", "#", "no record of its flags"},
	} {
		dir := t.TempDir()
		configure(t, dir, 0, "--haproxy-version 3.4 --http-port 8080")
		text, _ := os.ReadFile(filepath.Join(dir, "00-pacer.cfg"))
		edited := strings.ReplaceAll(string(text), c.old, c.edited)
		save(t, filepath.Join(dir, "00-pacer.cfg"), edited)
		said, written := configure(t, dir, 1, "--update")
		if requireText(t, said, c.refusal); !strings.HasPrefix(written, edited) {
			t.Errorf("%s: the file was changed", c.refusal)
		}
		if c.refusal == "edited by hand" {
			said, _ = configure(t, dir, 0, "--update --force")
			requireText(t, said, "made by hand are gone", "\n 8080 --http-port")
		}
		configure(t, dir, 0, "--force --haproxy-version 3.4")
	}
}

func TestTheAdviceNamesTheFolderInFull(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	said, _ := configure(t, "my lb", 0, "--haproxy-version 3.0 --socket /no/such/a.sock")
	requireText(t, said, `"haproxy -f '`+dir+`/my lb'"`, "needs the folder /no/such for its socket")
}
