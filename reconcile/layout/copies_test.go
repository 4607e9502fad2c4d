package layout

import (
	"testing"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// A copy is all that is left of a file that has since got a typo, so it must come back exactly.
func FuzzACopyIsReadBackAsItWasWritten(f *testing.F) {
	f.Add(`""`)
	f.Add("backend web_80 # mine\r\n    timeout queue 5s")
	f.Add("# Copied from \"a\"\n# Copied from \"b\"\nbackend web_80\n    server a 127.0.0.1:1 # pacer\n# End of the copies\n")
	f.Add("listen 'web_80'\n.if 1\n  cookie \"a\\\" b\n x # pacer\n# End of the copies\n# End of the copies")
	f.Fuzz(func(t *testing.T, text string) {
		file := &ownFile{name: "a.declared", text: textToCopy(text)}
		file.backends = parseBackends(file.text)
		_, _ = findTypo([]*ownFile{file}, []*ownFile{file})
		c := content{newState(), &sources{own: []*ownFile{file}}}
		c.takeWhole(&haproxy.Snapshot{Backends: []haproxy.SavedBackend{{Name: "web_80", Servers: []haproxy.ServerSpec{{Name: "s"}}}}})
		own, copies := cutCopies("before\n" + c.copies() + "after\n")
		if back := parseCopies(copies); own != "before\n\nafter\n" || len(back) != 1 || back[file.name] != file.text {
			t.Errorf("%q comes back as %q, beside %q", file.text, back, own)
		}
	})
}
