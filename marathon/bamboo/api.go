package bamboo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

const (
	rulesPath = "/api/services"
	// maxRule keeps a node under ZooKeeper's limit of 1 MB, even if JSON escapes every byte.
	maxRule = 128 << 10
	maxID   = 1024
)

// API returns Bamboo's REST API: /status, /api/state, /api/services and /api/marathon/event_callback.
// It lets anyone write, so put it behind a check of your own. A [http.ServeMux] in front of it would
// redirect the double slash in /api/services//shop/web.
func (s *Source) API() http.Handler { return http.HandlerFunc(s.serve) }

func (s *Source) serve(w http.ResponseWriter, r *http.Request) {
	var methods map[string]http.HandlerFunc
	switch path := r.URL.Path; {
	case path == "/status":
		methods = map[string]http.HandlerFunc{http.MethodGet: func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "OK") }}
	case path == "/api/state":
		methods = map[string]http.HandlerFunc{http.MethodGet: answer(s.getState)}
	case path == "/api/marathon/event_callback":
		methods = map[string]http.HandlerFunc{http.MethodPost: s.serveCallback}
	case path == rulesPath || path == rulesPath+"/":
		methods = map[string]http.HandlerFunc{http.MethodGet: answer(s.getRules), http.MethodPost: answer(s.putRule)}
	case strings.HasPrefix(path, rulesPath+"/"):
		methods = map[string]http.HandlerFunc{http.MethodPut: answer(s.putRule), http.MethodDelete: answer(s.deleteRule)}
	default:
		http.NotFound(w, r)
		return
	}
	if get := methods[http.MethodGet]; get != nil {
		methods[http.MethodHead] = get
	}
	if handle := methods[r.Method]; handle != nil {
		handle(w, r)
		return
	}
	allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
	w.Header().Set("Allow", allowed)
	http.Error(w, "this path takes "+allowed, http.StatusMethodNotAllowed)
}

// answer makes every failure a 400 in plain text, as Bamboo does.
func answer[T any](do func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := do(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		body, _ := json.Marshal(value) // Text, numbers and lists of them cannot fail.
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}
}

// getRules asks ZooKeeper, so that a client sees its own write at once.
func (s *Source) getRules(r *http.Request) (map[string]rule, error) {
	rules := s.store()
	nodes, err := rules.tree.List(r.Context(), rules.path)
	return decodeRules(nodes), err
}

// putRule takes the id from the body, even if the URL has one.
func (s *Source) putRule(r *http.Request) (given rule, err error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxRule+1))
	switch {
	case err != nil:
		return given, fmt.Errorf("reading the request: %w", err)
	case len(body) > maxRule:
		return given, fmt.Errorf("the rule is larger than %d KiB: shorten it", maxRule>>10)
	case json.Unmarshal([]byte(trim(string(body))), &given) != nil:
		return given, errors.New(`the body is not a rule: send JSON such as {"id": "/shop", "acl": "hdr(host) -i shop.example.com"}`)
	}
	if given.ID, err = appID(given.ID); err != nil {
		return given, err
	}
	// Bamboo would paste a second line into HAProxy's configuration.
	given.ACL = trim(given.ACL)
	if hasControl(given.ACL) || hasControl(trim(given.Config[aclKey])) {
		return given, errors.New("the ACL has a line break or another control character: write it on one line")
	}
	return given, s.store().put(r.Context(), given)
}

func (s *Source) deleteRule(r *http.Request) (*rule, error) {
	id, err := appID(strings.TrimPrefix(r.URL.Path, rulesPath+"/"))
	if err != nil {
		return nil, err
	}
	rules := s.store()
	if err = rules.tree.Delete(r.Context(), rules.node(id)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%.200q has no stored rule: GET %s lists those that have", id, rulesPath)
	}
	return nil, err
}

func appID(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "" || len(text) > maxID || hasControl(text) {
		return "", fmt.Errorf("the id is empty, or not one line of at most %d bytes: give the app's, such as /shop/web", maxID)
	}
	return "/" + strings.TrimPrefix(text, "/"), nil
}

// state is the reply of /api/state. An app's Env and Labels are left out, as either may hold secrets.
type state struct {
	Apps     []appState
	Services map[string]rule
}

type appState struct {
	ID                  string   `json:"Id"`
	MesosDNSID          string   `json:"MesosDnsId"`
	EscapedID           string   `json:"EscapedId"`
	SplitID             []string `json:"SplitId"`
	HealthCheckPath     string
	HealthCheckProtocol string
	ServicePort         uint16
	ServicePorts        []uint16
	Tasks               []taskState
}

type taskState struct {
	ID           string `json:"Id"`
	Host         string
	Port         uint16
	Ports        []uint16
	Alive, Ready bool
}

// getState describes the apps as last read, so that viewers put no load on Marathon. Like Bamboo's, it
// is null if there has been no read.
func (s *Source) getState(r *http.Request) (*state, error) {
	s.mu.Lock()
	known, rules, doubt, listed := maps.Clone(s.known), s.rules, s.doubt, s.listed
	s.mu.Unlock()
	if listed == 0 {
		return nil, nil
	}
	if doubt == nil {
		if current, err := s.getRules(r); err == nil {
			rules = current
		}
	}
	reply := &state{Apps: []appState{}, Services: rules}
	for _, id := range slices.Sorted(maps.Keys(known)) {
		if app := known[id]; app.outline.ID != "" {
			reply.Apps = append(reply.Apps, app.state())
		}
	}
	return reply, nil
}

func (k knownApp) state() appState {
	o := k.outline
	reversed := strings.Split(strings.Trim(o.ID, "/"), "/")
	slices.Reverse(reversed)
	a := appState{
		ID: o.ID, MesosDNSID: strings.Join(reversed, "-"), EscapedID: strings.ReplaceAll(o.ID, "/", "::"), SplitID: strings.Split(o.ID, "/"),
		HealthCheckPath: o.CheckPath, HealthCheckProtocol: o.CheckProtocol,
		ServicePort: o.ServicePort, ServicePorts: o.ServicePorts, Tasks: []taskState{},
	}
	for _, task := range k.tasks {
		if task.Addr.Port() == 0 {
			continue
		}
		described := taskState{ID: task.ID, Host: task.Host, Port: task.Addr.Port(), Ports: o.TaskPorts[task.ID], Alive: task.IsFit(), Ready: task.IsFit()}
		if len(described.Ports) == 0 && task.Addr.IsValid() {
			described.Host = task.Addr.Addr().String() // The task has an address of its own.
		}
		a.Tasks = append(a.Tasks, described)
	}
	return a
}

// Anyone may send a callback, so its body never removes a task. It only says which app to read, and
// explains a task's absence once a read has shown that, so that the guard does not hold its removal.

const (
	// maxTaskEvent is ample for the event of a task. That of a deployment holds every app twice.
	maxTaskEvent = 64 << 10
	// A report is kept for reportLife, which is longer than any read takes, and at most maxReports of them.
	reportLife = 2 * time.Minute
	maxReports = 100_000
	// maxReportID is well above the length of a task's id.
	maxReportID = 1024
)

// reportedEnd is a callback's word that a task has ended.
type reportedEnd struct{ app, task string }

func (s *Source) serveCallback(w http.ResponseWriter, r *http.Request) {
	var event struct {
		AppID      string `json:"appId"`
		TaskID     string `json:"taskId"`
		TaskStatus string `json:"taskStatus"`
	}
	_ = json.NewDecoder(io.LimitReader(r.Body, maxTaskEvent)).Decode(&event) // What cannot be read may concern any app.
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = io.WriteString(w, "Got it!") // It is sent once the handler has returned.

	s.mu.Lock()
	defer s.mu.Unlock()
	_, isKnown := s.known[event.AppID]
	namesTask := isKnown && event.TaskID != ""
	hasEnded := slices.Contains([]string{"TASK_KILLED", "TASK_FINISHED", "TASK_FAILED"}, event.TaskStatus)
	if namesTask && hasEnded && len(s.reports) < maxReports && len(event.AppID)+len(event.TaskID) <= maxReportID {
		s.reports[reportedEnd{event.AppID, event.TaskID}] = time.Now()
	}
	if namesTask && !hasEnded {
		s.changed(event.AppID)
	} else {
		s.changed("")
	}
}

// settleReports passes on the reports that a list of all apps bears out. It needs the lock.
func (s *Source) settleReports(apps []app.App) {
	if len(s.reports) == 0 || s.watcher == nil {
		return
	}
	listed := map[reportedEnd]bool{}
	for _, app := range apps {
		for task := range s.known[app.ID].outline.TaskPorts {
			listed[reportedEnd{app.ID, task}] = true
		}
	}
	ended := map[string][]string{}
	maps.DeleteFunc(s.reports, func(c reportedEnd, at time.Time) bool {
		if !listed[c] {
			ended[c.app] = append(ended[c.app], c.task)
		}
		return !listed[c] || time.Since(at) > reportLife
	})
	for id, tasks := range ended {
		s.watcher.Told(app.News{App: app.App{ID: id}, Ended: tasks, Patience: reportLife})
	}
}
