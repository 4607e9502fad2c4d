package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestStatusListsWhatAGraverVerdictHides(t *testing.T) {
	sidecar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{
			"verdict": {"level": "critical", "headline": "1 service cannot serve clients"},
			"zookeeper": {"quorum": "unknown", "drainError": "the drains have never been read"},
			"warmDirError": "the disk is full",
			"targets": [
				{"name": "one", "trafficError": "no statistics"},
				{"name": "two", "downCount": 1, "down": [{"app": "/web", "service": "web_10000", "down": "it has no backend"}]}
			]}`)
	}))
	defer sidecar.Close()
	got := runPacer(t, "", "status", "--sidecar", sidecar.URL)
	for _, want := range []string{"the drains have never been read", "the disk is full", "no statistics", "/web (web_10000) on two"} {
		if got.status != 3 || !strings.Contains(got.stdout, want) {
			t.Errorf("want %q in %+v", want, got)
		}
	}
}
