package labels

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/policy"
)

// sameLabels are read just as marathon-lb reads them.
var sameLabels = []string{
	labelGroup, labelDeployment, labelStartedAt, labelTargetInstances, labelNewInstances,
	"HAPROXY_DEPLOYMENT_COLOUR", "HAPROXY_DEPLOYMENT_ALT_PORT", "HAPROXY_APP_ID",
	labelPortGroup, labelEnabled, labelMode, policy.HTTPSRedirect.Label, policy.HSTS.Label, labelCheckPort,
}

// parity is how pacer's reading of a label compares with marathon-lb's.
func parity(name string, spec labelSpec) string {
	switch {
	case strings.HasPrefix(name, "PACER_"):
		return "pacer only"
	case spec.text == accessText, spec.text == deadText:
		return "unsupported"
	case slices.Contains(sameLabels, name):
		return "same"
	default:
		return "different"
	}
}

func TestReferenceMatchesTheTable(t *testing.T) {
	page, err := os.ReadFile("../../../docs/labels.md")
	if err != nil {
		t.Fatal(err)
	}
	documented, coded := map[string]string{}, map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]+) \\| ([a-z ]+) \\| (.+) \\|$").FindAllStringSubmatch(string(page), -1) {
		for _, name := range regexp.MustCompile("`((?:HAPROXY|PACER)_[^`]+)`").FindAllStringSubmatch(row[1], -1) {
			documented[name[1]] = row[2]
			if guards := labelTable[name[1]].text == accessText; guards != strings.HasPrefix(row[3], "**Not served**") {
				t.Errorf("%s always restricts access: %t, but its row says %q", name[1], guards, row[3])
			}
		}
	}
	for name, spec := range labelTable {
		coded[name] = parity(name, spec)
	}
	equal(t, "docs/labels.md", documented, coded)
}
