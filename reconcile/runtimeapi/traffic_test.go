package runtimeapi

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"
)

// HAProxy quotes as package csv does, and ends each field with a comma.
func FuzzAppendFields(f *testing.F) {
	f.Add("web_80", "Layer7 wrong status, again", "")
	f.Add("", `it said "no, never"`, "200")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		appendFields(nil, a, 3)
		want := []string{a, b, c}
		if strings.ContainsAny(a+b+c, "\r\n") {
			return
		}
		var line strings.Builder
		if err := csv.NewWriter(&line).WriteAll([][]string{{a, b, c, "more", ""}}); err != nil {
			t.Fatal(err)
		}
		for i := range want {
			want[i] = strings.ReplaceAll(want[i], `"`, `""`)
		}
		if got := appendFields(nil, line.String(), 3); !slices.Equal(got, want) {
			t.Errorf("%q gives %q", line.String(), got)
		}
	})
}
