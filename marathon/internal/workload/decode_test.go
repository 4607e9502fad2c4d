package workload

import (
	"strings"
	"testing"
)

func TestAReplyThatIsCutAnywhereIsRefused(t *testing.T) {
	const reply = `{"apps": [{"id":"/a","tasks":[{"id":"t","ports":[1]}]} , {"id":"/b","instances":10}], "more":true}`
	for n := range len(reply) {
		_, ofOne := decodeOne(strings.NewReader(reply[:n]), new(appJSON), 1)
		for _, err := range []error{ofOne, DecodeApps(strings.NewReader(reply[:n]), func(*Workload) {})} {
			if err == nil || !strings.Contains(ExplainReply(err).Error(), "cut off") {
				t.Errorf("%s: the error is %v", reply[:n], err)
			}
		}
	}
}
