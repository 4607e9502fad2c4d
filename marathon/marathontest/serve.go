package marathontest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

func (s *Server) serve(w http.ResponseWriter, r *http.Request, n *node) {
	if r.URL.Path == loginPath && r.Method == http.MethodPost && s.options.ServiceAccount {
		s.serveLogin(w, r)
		return
	}
	path, ok := strings.CutPrefix(r.URL.Path, s.options.BasePath+"/v2/")
	if r.URL.Path == s.options.BasePath+"/ping" {
		path, ok = "ping", true
	}
	if !ok {
		page(w, http.StatusNotFound)
		return
	}
	resource, id, _ := strings.Cut(path, "/")
	marker := "/versions/"
	if resource == "pods" {
		marker = "::versions/"
	}
	id, version, versioned := strings.Cut(id, marker)
	if resource != "events" {
		defer s.track(s.counter(resource, id, versioned))()
		if s.delay(); s.options.Delay > 0 {
			w = &lateWriter{ResponseWriter: w, server: s}
		}
	}
	fault, failed := s.fail(w, r, n)
	if failed {
		return
	}
	if !s.authorized(r) {
		message(w, http.StatusUnauthorized, "Invalid username or password.")
		return
	}
	modern := s.options.Version != Version0_7
	if modern {
		w.Header().Set("X-Marathon-Leader", s.leader.Load().server.URL)
	}
	x := exchange{Server: s, w: w, r: r, fault: fault}
	switch {
	case resource == "ping":
		x.send([]byte(`"pong"`))
	case resource == "info":
		x.info()
	case resource == "deployments":
		x.listDeployments()
	case resource == "events" && modern:
		s.serveEvents(w, r, n, fault)
	case resource != "apps" && (resource != "pods" || !modern):
		message(w, http.StatusNotFound, "URI not found")
	case versioned:
		x.version(absolute(id), resource == "pods", version)
	case resource == "apps" && strings.HasSuffix(id, "/versions"):
		x.listVersions(absolute(strings.TrimSuffix(id, "/versions")))
	case id == "" && resource == "apps", id == "::status":
		x.list(resource == "pods")
	default:
		x.one(absolute(strings.TrimSuffix(id, "::status")), resource == "pods")
	}
}

func (s *Server) counter(resource, id string, versioned bool) *int {
	switch {
	case versioned:
		return &s.stats.Versions
	case resource == "apps" && id == "":
		return &s.stats.Lists
	case resource == "apps":
		return &s.stats.Apps
	case resource == "pods" && id == "::status":
		return &s.stats.PodLists
	case resource == "pods":
		return &s.stats.Pods
	case resource == "ping":
		return &s.stats.Pings
	default:
		return new(int)
	}
}

// exchange is one request that is to be answered.
type exchange struct {
	*Server
	w     http.ResponseWriter
	r     *http.Request
	fault Fault
}

func (x exchange) info() {
	var leader *string
	if x.fault != NoLeader {
		leader = new(x.leader.Load().address())
	}
	features := []string{}
	if x.options.TaskKilling {
		features = append(features, "task_killing")
	}
	x.send(encode(object{"name": "marathon", "version": x.options.Version, "leader": leader, "marathon_config": object{"ha": true, "features": features}}))
}

func (x exchange) hiddenIDs() map[string]bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.hidden
}

// find returns an app or pod, or answers that there is none.
func (x exchange) find(id string, pod bool) *entry {
	if e := x.lookUp(id); e != nil && e.app.Pod == pod && !x.hiddenIDs()[id] {
		return e
	}
	x.absent(id, pod, "")
	return nil
}

func (x exchange) absent(id string, pod bool, detail string) {
	noun := "App"
	if pod {
		noun = "Pod"
	}
	message(x.w, http.StatusNotFound, fmt.Sprintf("%s '%s' does not exist%s", noun, id, detail))
}

func (x exchange) version(id string, pod bool, version string) {
	e := x.find(id, pod)
	if e == nil {
		return
	}
	wanted, _ := time.Parse(time.RFC3339, version)
	if i := slices.IndexFunc(e.revisions, func(r *revision) bool { return r.version.Equal(wanted) }); i >= 0 {
		x.send(encode(x.definition(e.revisions[i])))
	} else {
		x.absent(id, pod, " in version "+version)
	}
}

func (x exchange) listVersions(id string) {
	e := x.find(id, false)
	if e == nil {
		return
	}
	var versions []string
	for _, r := range slices.Backward(e.revisions) {
		versions = append(versions, stamp(r.version))
	}
	x.send(encode(object{"versions": versions}))
}

// listDeployments shows an app that was put as Deploying in the only step of a restart.
func (x exchange) listDeployments() {
	items := []json.RawMessage{}
	if x.isCold.Load() {
		x.send(encode(items))
		return
	}
	x.mu.Lock()
	for _, id := range slices.Sorted(maps.Keys(x.deployments)) {
		items = append(items, x.deployments[id])
	}
	x.mu.Unlock()
	for _, e := range x.snapshot() {
		if e.app.Deploying && !e.scheduled {
			actions := []object{actionJSON("Restart", &e.app)}
			items = append(items, encode(object{
				"id": e.deploymentID(), "version": stamp(e.newest().version), "steps": []object{{"actions": actions}},
				map[bool]string{false: "affectedApps", true: "affectedPods"}[e.app.Pod]: []string{e.app.ID},
				"currentActions": actions, "currentStep": 1, "totalSteps": 1,
			}))
		}
	}
	x.send(encode(items))
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (x exchange) one(id string, pod bool) {
	e := x.find(id, pod)
	if e == nil {
		return
	}
	x.awaitRelease(x.r, id)
	x.sleep(x.options.ReadTime)
	body := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(body)
	body.Reset()
	if pod {
		x.write(body, e, true)
	} else {
		body.WriteString(`{"app":`)
		x.write(body, e, true)
		body.WriteByte('}')
	}
	x.send(body.Bytes())
}

func (x exchange) list(pods bool) {
	hidden := x.hiddenIDs()
	entries := slices.DeleteFunc(x.snapshot(), func(e *entry) bool { return e.app.Pod != pods || hidden[e.app.ID] })
	if x.options.Shuffle {
		shuffle(entries)
	}
	open, end, withTasks := "[", "]", true
	if !pods {
		x.awaitRelease(x.r, "")
		x.sleep(x.options.ListTime)
		embed := x.r.URL.Query()["embed"]
		if x.options.Version == Version0_7 {
			embed = embed[:min(len(embed), 1)]
		}
		open, end, withTasks = `{"apps":[`, "]}", slices.Contains(embed, "apps.tasks")
	}
	x.w.Header().Set("Content-Type", "application/json")
	body := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(body)
	body.Reset()
	body.WriteString(open)
	for i, e := range entries {
		if i > 0 {
			body.WriteByte(',')
		}
		x.write(body, e, withTasks)
		if body.Len() > 64<<10 && x.fault != CutOff {
			if _, err := body.WriteTo(x.w); err != nil {
				return
			}
		}
	}
	body.WriteString(end)
	_, _ = x.w.Write(x.cut(body.Bytes()))
}

// write joins an app's JSON from its cached parts.
func (x exchange) write(body *bytes.Buffer, e *entry, withTasks bool) {
	tasks := e.tasks
	switch {
	case e.raw != nil:
		body.Write(e.raw)
		return
	case !withTasks:
		body.Write(bytes.TrimSuffix(e.head, []byte(`,"tasks":[`)))
		body.WriteByte('}')
		return
	case x.fault == NoLeader:
		tasks = nil
	case x.options.Shuffle:
		tasks = slices.Clone(tasks)
		shuffle(tasks)
	}
	body.Write(e.head)
	separator := ""
	for _, t := range tasks {
		if t.json != nil {
			body.WriteString(separator)
			body.Write(t.json)
			separator = ","
		}
	}
	body.WriteString("]}")
}

func shuffle[T any](items []T) {
	rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

func (x exchange) cut(body []byte) []byte {
	if x.fault == CutOff {
		return body[:len(body)/2]
	}
	return body
}

func (x exchange) send(body []byte) { reply(x.w, http.StatusOK, x.cut(body)) }

func reply(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // A client that has left needs no answer.
}

func message(w http.ResponseWriter, status int, text string) {
	reply(w, status, encode(object{"message": text}))
}

func page(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "text/html")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<html><body><h2>HTTP ERROR %d</h2></body></html>", status)
}
