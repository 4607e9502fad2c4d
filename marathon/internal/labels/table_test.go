package labels

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestReferenceMatchesTheTable(t *testing.T) {
	page, err := os.ReadFile("../../../docs/labels.md")
	if err != nil {
		t.Fatal(err)
	}
	documented, coded := map[string]parity{}, map[string]parity{}
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]+) \\| ([a-z ]+) \\| (.+) \\|$").FindAllStringSubmatch(string(page), -1) {
		for _, name := range regexp.MustCompile("`((?:HAPROXY|PACER)_[^`]+)`").FindAllStringSubmatch(row[1], -1) {
			documented[name[1]] = parity(row[2])
			if guards := labelTable[name[1]].text == accessText; guards != strings.HasPrefix(row[3], "**Not served**") {
				t.Errorf("%s always restricts access: %t, but its row says %q", name[1], guards, row[3])
			}
		}
	}
	for name, spec := range labelTable {
		coded[name] = spec.parity
	}
	equal(t, "docs/labels.md", documented, coded)
}
