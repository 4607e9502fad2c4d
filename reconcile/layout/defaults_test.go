package layout

import (
	"slices"
	"strings"
	"testing"
)

func TestSiteLinesGoWhereHAProxyTakesThem(t *testing.T) {
	site, err := parseSiteLines("defaults\r\n\tmode http\r\n # note\r\n  option httplog\r\n timeout client 50s # slow\r\nretry-on conn-failure\r" +
		"no option http-buffer-request\nerrorfile 503 /a\nlog global\nlog-format \"%ci %{+Q}r\"")
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(site.All, []string{"timeout client 50s # slow", "errorfile 503 /a", "log global"}) || !site.HasPages() ||
		!slices.Equal(site.HTTP, []string{"retry-on conn-failure", "no option http-buffer-request"}) {
		t.Errorf("got %+v", site)
	}
	if web, port := site.logFormat("http"), site.logFormat("port"); strings.TrimSpace(web) != `log-format "%ci %{+Q}r"` || !strings.Contains(port, portLogFormat) {
		t.Errorf("got %s and %s", web, port)
	}
}

func TestSiteLinesCannotChangeWhatPacerReliesOn(t *testing.T) {
	for line, want := range map[string]string{
		"backend mine": `"backend"`, "global": `"global"`, "balance static-rr": `"balance"`, "default-server inter 1s": `"default-server"`,
		".if FALSE": `".if"`, "option httpchk /": "health check", "timout client 5s": `"timout"`, "timeout\u00a0client 5s": "no-break", "r\x00e": "control",
		"option transparent": "not to an app's tasks", "option http_proxy": "not to an app's tasks",
	} {
		if _, err := parseSiteLines("retries 2\n" + line); err == nil || !strings.Contains(err.Error(), "line 2") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", line, err, want)
		}
	}
}

func FuzzSiteLines(f *testing.F) {
	f.Add("defaults\n timeout client 5s\nno option forwardfor\nlog-format %r\nlog stdout local0")
	sections := func(t *testing.T, text string) (heads []string) {
		config, err := Config{HTTPPort: 80, Defaults: text}.fillIn("haproxy.cfg.tmpl")
		if err != nil {
			t.Skip()
		}
		for line := range strings.Lines(string(config)) {
			if words := append(strings.Fields(line), ""); slices.Contains([]string{"global", "defaults", "frontend", "backend", "listen"}, words[0]) {
				heads = append(heads, line)
			}
		}
		return heads
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := sections(t, text); !slices.Equal(got, sections(t, "")) {
			t.Errorf("the sections have become %q", got)
		}
	})
}
