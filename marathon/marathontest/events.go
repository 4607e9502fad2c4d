package marathontest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// maxOutstanding is far above Marathon's, so that a benchmark's burst is never what ends a stream.
const maxOutstanding = 1 << 16

// stream is one subscriber.
type stream struct {
	node   *node
	types  []string
	frames chan []byte
	closed chan struct{}
}

func (s *Server) serveEvents(w http.ResponseWriter, r *http.Request, n *node, fault Fault) {
	if r.Header.Get("Accept") != "text/event-stream" {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	if leader := s.leader.Load(); leader != n && s.options.Version == Version1_11 {
		http.Redirect(w, r, leader.server.URL+r.URL.RequestURI(), http.StatusFound)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(w)
	if control.Flush() != nil || fault == ClosedStream {
		return
	}
	sub := &stream{node: n, types: r.URL.Query()["event_type"], frames: make(chan []byte, maxOutstanding), closed: make(chan struct{})}
	s.mu.Lock()
	s.streams = append(s.streams, sub)
	s.mu.Unlock()
	defer s.closeStreams(func(other *stream) bool { return other == sub })
	s.Emit("event_stream_attached", object{"remoteAddress": r.RemoteAddr})

	keepAlive := time.NewTicker(s.options.KeepAlive)
	defer keepAlive.Stop()
	for flushed := true; ; {
		frame := []byte("\r\n")
		select {
		case frame = <-sub.frames:
		case <-keepAlive.C:
		case <-sub.closed:
			return
		case <-r.Context().Done():
			return
		}
		if fault, _ := n.state(); fault == SilentStream || fault == Hang {
			continue
		}
		if flushed {
			s.delay()
		}
		flushed = len(sub.frames) == 0
		if _, err := w.Write(frame); err != nil || flushed && control.Flush() != nil {
			return
		}
	}
}

func (s *Server) closeStreams(match func(*stream) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = slices.DeleteFunc(slices.Clone(s.streams), func(sub *stream) bool {
		matches := match(sub)
		if matches {
			close(sub.closed)
		}
		return matches
	})
}

// Emit sends an event of any type, with its fields, to the streams that ask for that type.
func (s *Server) Emit(eventType string, fields map[string]any) {
	s.emit(eventType, func() object { return fields })
}

// emit builds an event only if someone is listening.
func (s *Server) emit(eventType string, fields func() object) {
	s.mu.Lock()
	streams := s.streams
	s.mu.Unlock()
	var frame []byte
	for _, sub := range streams {
		if len(sub.types) > 0 && !slices.Contains(sub.types, eventType) {
			continue
		}
		if frame == nil {
			event := object{"eventType": eventType, "timestamp": stamp(time.Now())}
			maps.Copy(event, fields())
			frame = fmt.Appendf(nil, "event: %s\r\ndata: %s\r\n\r\n", eventType, encode(event))
		}
		select {
		case sub.frames <- frame:
		default: // Marathon 1.4 drops a slow subscriber's events, and 1.11 the subscriber.
			if s.options.Version == Version1_11 {
				s.closeStreams(func(other *stream) bool { return other == sub })
			}
		}
	}
}

// taskChange has no was for a new task, and no now for one that is gone.
type taskChange struct{ was, now *taskEntry }

func (s *Server) announce(old, e *entry, action string, changes []taskChange) {
	if action != "" {
		s.announcePost(e.newest(), old == nil)
		s.announceDeployment(e, "deployment_info", action)
	}
	for _, change := range changes {
		s.announceTask(change)
	}
	if !e.app.Deploying && (action != "" || old.app.Deploying) {
		action = cmp.Or(action, "Restart")
		s.announceDeployment(e, "deployment_step_success", action)
		s.announceDeployment(e, "deployment_success", action)
	}
}

func (s *Server) announcePost(r *revision, isNew bool) {
	if r.app.Pod {
		s.Emit(map[bool]string{true: "pod_created_event", false: "pod_updated_event"}[isNew], object{"uri": "/v2/pods"})
		return
	}
	s.emit("api_post_event", func() object { return object{"uri": "/v2/apps" + r.app.ID, "appDefinition": s.definition(r)} })
}

func (s *Server) announceDeletion(e *entry) {
	if e.app.Pod {
		s.Emit("pod_deleted_event", object{"uri": "/v2/pods" + e.app.ID})
	}
	s.announceDeployment(e, "deployment_info", "Stop")
	for _, t := range e.tasks {
		s.announceTask(taskChange{was: t})
	}
	s.Emit("app_terminated_event", object{"appId": e.app.ID})
	s.announceDeployment(e, "deployment_step_success", "Stop")
	s.announceDeployment(e, "deployment_success", "Stop")
}

func (s *Server) announceDeployment(e *entry, eventType, verb string) {
	s.emit(eventType, func() object {
		step := object{"actions": []object{actionJSON(verb, &e.app)}}
		plan := object{"id": e.deploymentID(), "steps": []object{step}, "version": stamp(e.newest().version)}
		if eventType == "deployment_success" {
			return object{"id": e.deploymentID(), "plan": plan}
		}
		return object{"plan": plan, "currentStep": step}
	})
}

func (s *Server) announceTask(change taskChange) {
	t, state := change.was, Killed
	if change.now != nil {
		t, state = change.now, change.now.State
	}
	wasHealth := Unreported
	if change.was != nil && change.was.State != Staging {
		wasHealth = change.was.Health
	}
	if change.was == nil || change.now == nil || change.was.State != state || wasHealth == t.Health {
		s.announceState(t, state)
	}
	if state == Running && len(t.revision.app.HealthChecks) > 0 && wasHealth != t.Health {
		s.announceHealth(t, wasHealth == Healthy)
	}
}

func (s *Server) announceState(t *taskEntry, state string) {
	s.announceStatus(t, state)
	s.announceCondition(t, state)
}

func (s *Server) announceStatus(t *taskEntry, state string) {
	s.emit("status_update_event", func() object {
		return object{
			"appId": t.revision.app.ID, "taskId": t.ID, "taskStatus": state, "host": t.Host, "ports": append([]int{}, t.Ports...),
			"slaveId": agentID, "message": "", "version": stamp(t.revision.version),
		}
	})
}

func (s *Server) announceCondition(t *taskEntry, state string) {
	s.emit("instance_changed_event", func() object {
		name := strings.TrimPrefix(state, "TASK_")
		return t.instanceEvent("condition", name[:1]+strings.ToLower(name[1:]))
	})
}

func (s *Server) announceHealth(t *taskEntry, wasAlive bool) {
	app, alive := &t.revision.app, t.Health == Healthy
	if !app.Pod && t.Health == Unhealthy {
		s.Emit("failed_health_check_event", object{"appId": app.ID, "taskId": t.instanceID()})
	}
	if !app.Pod && alive != wasAlive {
		s.Emit("health_status_changed_event", object{"appId": app.ID, "instanceId": t.instanceID(), "alive": alive, "version": stamp(t.revision.version)})
	}
	s.emit("instance_health_changed_event", func() object { return t.instanceEvent("healthy", alive) })
}

func (t *taskEntry) instanceEvent(key string, value any) object {
	return object{"instanceId": t.instanceID(), "runSpecId": t.revision.app.ID, "runSpecVersion": stamp(t.revision.version), key: value}
}
