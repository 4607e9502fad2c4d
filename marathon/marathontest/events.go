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
	for {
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
		if _, err := w.Write(frame); err != nil || len(sub.frames) == 0 && control.Flush() != nil {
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
		if e.app.Pod {
			s.Emit(map[bool]string{true: "pod_created_event", false: "pod_updated_event"}[old == nil], object{"uri": "/v2/pods"})
		} else {
			s.emit("api_post_event", func() object {
				return object{"uri": "/v2/apps" + e.app.ID, "appDefinition": s.definition(e.newest())}
			})
		}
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
		action := object{"action": verb + "Application", "app": e.app.ID}
		if e.app.Pod {
			action = object{"action": verb + "Pod", "pod": e.app.ID}
		}
		step := object{"actions": []object{action}}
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
	app, version := &t.revision.app, t.revision.version
	instance := func(key string, value any) object {
		return object{"instanceId": t.instanceID(), "runSpecId": app.ID, "runSpecVersion": stamp(version), key: value}
	}
	wasHealth := Unreported
	if change.was != nil && change.was.State != Staging {
		wasHealth = change.was.Health
	}
	if change.was == nil || change.now == nil || change.was.State != state || wasHealth == t.Health {
		s.emit("status_update_event", func() object {
			return object{
				"appId": app.ID, "taskId": t.ID, "taskStatus": state, "host": t.Host, "ports": append([]int{}, t.Ports...),
				"slaveId": agentID, "message": "", "version": stamp(version),
			}
		})
		s.emit("instance_changed_event", func() object {
			name := strings.TrimPrefix(state, "TASK_")
			return instance("condition", name[:1]+strings.ToLower(name[1:]))
		})
	}
	if state != Running || len(app.HealthChecks) == 0 || wasHealth == t.Health {
		return
	}
	alive := t.Health == Healthy
	if !app.Pod && t.Health == Unhealthy {
		s.Emit("failed_health_check_event", object{"appId": app.ID, "taskId": t.instanceID()})
	}
	if !app.Pod && alive != (wasHealth == Healthy) {
		s.Emit("health_status_changed_event", object{"appId": app.ID, "instanceId": t.instanceID(), "alive": alive, "version": stamp(version)})
	}
	s.emit("instance_health_changed_event", func() object { return instance("healthy", alive) })
}
