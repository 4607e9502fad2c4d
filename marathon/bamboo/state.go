package bamboo

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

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
