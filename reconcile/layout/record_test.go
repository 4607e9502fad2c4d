package layout

import (
	"encoding/json"
	"testing"
)

func FuzzRecord(f *testing.F) {
	f.Add("global\n    stats socket '/a' mode 660\n    bind 0.0.0.0:80\n", "format 1\nbind 0.0.0.0\nhttp-port 80\n", "a\n# --b 1")
	f.Add("global\n"+recordHeading+"0\n# --a [\n", "format 2\n", recordHeading)
	f.Fuzz(func(t *testing.T, text, facts, value string) {
		_, _ = parseRecord(text, parseMap(facts))

		want, _ := json.Marshal(value)
		written, err := withRecord([]byte("global\n"), map[string]json.RawMessage{"user": want})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := parseRecord(string(written), nil); err != nil || got.IsEdited || len(got.Flags) != 1 || string(got.Flags["user"]) != string(want) {
			t.Errorf("recorded %s, and read %+v and %v", want, got, err)
		}
	})
}
