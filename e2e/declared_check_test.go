package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/reconcile/layout"
)

// HAProxy's own program finds the slips that pacer cannot.
func TestTheFolderStartsWhateverIsDeclared(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		program, err := haproxytest.Program(line)
		machine.Require(t, err)
		c := newBareCluster(t)
		options := c.configure(line, c.dir)
		term := terminal{t: t, dir: c.dir, env: []string{"PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH")}}
		update := func(text string, mode os.FileMode) string {
			c.must(os.Chmod(c.save(c.dir, "shop.declared", []byte(text)), mode))
			return term.run("sh", "-c", `"$0" config --update --out . 2>&1`, string(c.pacer.Binary))
		}
		c.save(c.dir, "allowed.list", []byte("127.0.0.0/8\n"))
		const good = "    http-request deny unless { src -f allowed.list }\n"
		c.save(c.dir, "own.cfg", []byte("defaults late\n    timeout connect 1s\n    timeout server 1s\nbackend later\n"))
		expectText(t, update("backend shop_10000 from late\n", 0o644), "backend-refused", "late")
		expectText(t, update("backend later from pacer-tcp-roundrobin\n", 0o644), "backend-refused", "later")
		expectText(t, update(shopBackend+"    timeout queue \"${ONLY_HAPROXY_HAS_IT}\"\n", 0o644), "!backend-refused")
		expectText(t, update("\ufeff"+shopBackend+good, 0o644), "!backend-refused")

		expectText(t, update(shopBackend+"    http-request deny if { path_bge /s3cret }\n", 0o600), "backend-refused", "shop.declared:2", "!path_bge")
		expectText(t, update(shopBackend+"    http-request auth unless { http_auth(nobody) }\n", 0o644), "backend-refused", "nobody")
		expectText(t, update(shopBackend+"    timeout queue soon\n", 0o644), "keeps its last copy", "shop.declared:2")
		expectText(t, term.run("cat", "90-pacer-backends.cfg"), good)
		if out, err := haproxytest.Check(options); err != nil || strings.Contains(out, "WARNING") {
			t.Errorf("haproxy -c: %v\n%s", err, out)
		}
	})
}

// Without the program, pacer goes by its own lists, which must have all that HAProxy says it knows.
func TestNoKeywordOfHAProxysIsTakenForATypo(t *testing.T) {
	t.Parallel()
	keyword := regexp.MustCompile(`(?m)^\t((?:http-request|http-response|http-after-response|option) [a-z0-9-]+|http-check|retry-on|errorfile|compression)`)
	var lines strings.Builder
	for _, line := range haproxytest.Lines() {
		program, err := haproxytest.Program(line)
		machine.Require(t, err)
		dump, _ := terminal{t: t}.try(program, "-dKcfg", "-q", "-c", "-f", os.DevNull)
		for _, match := range keyword.FindAllStringSubmatch(dump, -1) {
			lines.WriteString("    " + match[1] + "\n")
		}
	}
	dir := t.TempDir()
	zkMust(t, os.WriteFile(filepath.Join(dir, "all.declared"), []byte("backend all\n"+lines.String()), 0o644))
	problems, err := layout.Write(t.Context(), dir, layout.Config{Socket: "/run/admin.sock"})
	if count := strings.Count(lines.String(), "\n"); err != nil || len(problems) > 0 || count < 100 {
		t.Errorf("%d keywords give %v and %v", count, problems, err)
	}
}
