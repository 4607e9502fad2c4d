package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// recordedLine is one moment of a real Marathon: an event, a new list of apps, or an order to kill a task.
type recordedLine struct {
	MS    int
	Event json.RawMessage
	Apps  []json.RawMessage
}

var (
	recordedAgent = regexp.MustCompile(`127\.95\.0\.\d`)
	recordedTime  = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)
)

// endingNow shifts the times in a text, so that the last is now.
func endingNow(text string) string {
	last, _ := time.Parse(time.RFC3339, slices.Max(recordedTime.FindAllString(text, -1)))
	shift := time.Since(last).Truncate(time.Millisecond)
	return recordedTime.ReplaceAllStringFunc(text, func(stamp string) string {
		at, _ := time.Parse(time.RFC3339, stamp)
		return at.Add(shift).Format("2006-01-02T15:04:05.000Z")
	})
}

// readRecording moves all tasks to one agent. Their ports set them apart.
func readRecording(t *testing.T, name string, agent netip.Addr) (lines []recordedLine) {
	text, err := os.ReadFile(filepath.Join("..", "..", "shared", "samples", "marathon", "recorded", name))
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the recordings are not beside this checkout")
	} else if err != nil {
		t.Fatal(err)
	}
	for row := range strings.Lines(recordedAgent.ReplaceAllString(endingNow(string(text)), agent.String())) {
		var line recordedLine
		if err := json.Unmarshal([]byte(row), &line); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, line)
	}
	return lines
}

// player is a Marathon that says what a recording has, and lists one other app so that it is never empty.
type player struct {
	mu       sync.Mutex
	apps     []json.RawMessage
	versions map[string]json.RawMessage
	events   chan []byte
}

const otherApp = `{"id":"/other","instances":0,"tasks":[],"ports":[10099],"labels":{"HAPROXY_GROUP":"external"}}`

func (p *player) list(apps []json.RawMessage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.apps = apps
	for _, app := range apps {
		var definition struct{ Version string }
		_ = json.Unmarshal(app, &definition)
		p.versions[definition.Version] = app
	}
}

func (p *player) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Marathon-Leader", "http://"+r.Host)
	if r.URL.Path == "/v2/events" {
		p.stream(w, r)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	replies := map[string]any{
		"/ping": "pong", "/v2/info": map[string]string{"version": "1.8.222"}, "/v2/pods/::status": []string{}, "/v2/deployments": []string{},
		"/v2/apps": map[string]any{"apps": append([]json.RawMessage{[]byte(otherApp)}, p.apps...)},
	}
	for _, app := range p.apps {
		replies["/v2/apps/shop"] = map[string]any{"app": app}
	}
	for version, app := range p.versions {
		replies["/v2/apps/shop/versions/"+version] = app
	}
	reply, exists := replies[r.URL.Path]
	if !exists {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusNotFound)
		reply = map[string]string{"message": "App '/shop' does not exist"}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (p *player) stream(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for event := []byte(`{"eventType":"event_stream_attached"}`); ; {
		_, _ = fmt.Fprintf(w, "data: %s\n\n", event)
		_ = http.NewResponseController(w).Flush()
		select {
		case event = <-p.events:
		case <-r.Context().Done():
			return
		}
	}
}

// play passes on the lines up to a time. The lists were polled, so one that follows an event closely was true by then.
func (p *player) play(lines []recordedLine, until int) (rest []recordedLine) {
	const pollingGap = 120
	for ; len(lines) > 0 && lines[0].MS <= until; lines = lines[1:] {
		next := slices.IndexFunc(lines, func(line recordedLine) bool { return line.Apps != nil })
		if next >= 0 && lines[next].MS-lines[0].MS <= pollingGap {
			p.list(lines[next].Apps)
		}
		if lines[0].Event != nil {
			p.events <- lines[0].Event
		}
	}
	return lines
}

// TestRecordings plays what Marathon 1.8 really sent. Each step gives a time in the recording, the ports
// that must then be served, and a state that pacer must show for a task.
func TestRecordings(t *testing.T) {
	t.Parallel()
	type step struct {
		ms    int
		ports []uint16
		state string
	}
	for name, steps := range map[string][]step{
		"v1.8-upgrade.jsonl": {
			{0, []uint16{23881, 30083}, "serving"}, {406, []uint16{23881, 30083}, "pending"},
			{2226, []uint16{30632, 30893}, "leaving"}, {3769, []uint16{30632, 30893}, "serving"},
		},
		"v1.8-kill-and-scale.jsonl": {{0, []uint16{27717, 28779}, "serving"}, {108, []uint16{27717}, "leaving"}, {1724, []uint16{27717}, "serving"}},
		"v1.8-kill.jsonl": {
			{0, []uint16{30632, 30893}, "serving"}, {355, []uint16{30632}, "failing"},
			{1883, []uint16{30632}, "pending"}, {2429, []uint16{29409, 30632}, "serving"},
		},
		"v1.8-unreachable.jsonl": {
			{0, []uint16{29409, 30632}, "serving"}, {64, []uint16{29409, 30632}, "unreachable"}, {3071, []uint16{29409, 30632}, "serving"},
		},
		"v1.8-rollback.jsonl": {
			{0, []uint16{29409, 30632}, "serving"}, {2145, []uint16{29409, 30632}, "pending"},
			{3182, []uint16{30632}, "leaving"}, {3216, []uint16{30632}, "leaving"},
			{4820, nil, "pending"}, {5249, []uint16{28779}, "leaving"}, {10355, []uint16{27717, 28779}, "serving"},
		},
		"v1.8-delete.jsonl": {{0, []uint16{27717}, "serving"}, {1636, nil, ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, setup{})
			lines := readRecording(t, name, c.addr)
			ports := map[uint16]bool{}
			for _, step := range steps {
				for _, port := range step.ports {
					ports[port] = true
				}
			}
			for port := range ports {
				task, err := rig.StartTask("/shop", netip.AddrPortFrom(c.addr, port))
				c.must(err)
				t.Cleanup(task.Stop)
			}
			p := &player{versions: map[string]json.RawMessage{}, events: make(chan []byte, len(lines))}
			p.list(lines[0].Apps)
			marathon := httptest.NewServer(p)
			t.Cleanup(marathon.Close)
			sidecar := c.runWatched("--marathon", marathon.URL)
			sidecar.awaitMatch("/api/v1/status", `"streaming":\s*true`)

			for _, step := range steps {
				lines = p.play(lines, step.ms)
				if step.state != "" {
					sidecar.awaitMatch("/api/v1/app?id=/shop", `"state":\s*"`+step.state+`"`)
				}
				c.awaitEqual(fmt.Sprint("the ports at ", step.ms), fmt.Sprint(step.ports), func() string {
					servers := c.servers("shop_10000")
					var served []uint16
					for _, addr := range slices.SortedFunc(maps.Keys(servers), netip.AddrPort.Compare) {
						served = append(served, addr.Port())
					}
					return fmt.Sprint(served)
				})
			}
			c.equal("lines left", 0, len(lines))
			c.awaitEqual("servers that were ever added", fmt.Sprint(len(ports)), func() string { return fmt.Sprint(strings.Count(sidecar.Log(), `"add-server"`)) })
		})
	}
}
