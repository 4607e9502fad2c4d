package marathontest

import (
	"cmp"
	"strings"
	"time"
)

// taskChange has no was for a new task, and no now for one that is gone.
type taskChange struct{ was, now *taskEntry }

func (s *Server) announce(old, e *entry, action string, changes []taskChange) {
	if action != "" {
		s.announceDeployment(e, "deployment_info", action)
		s.announceStored("/", e.newest().version)
		s.announcePost(e.newest(), old == nil)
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

func (s *Server) announceStored(group string, version time.Time) {
	s.emit("group_change_success", func() object { return object{"groupId": group, "version": stamp(version)} })
}

func (s *Server) announcePost(r *revision, isNew bool) {
	const client = "127.0.0.1"
	switch {
	case !r.app.Pod:
		s.emit("api_post_event", func() object {
			return object{"uri": "/v2/apps" + r.app.ID, "clientIp": client, "appDefinition": s.definition(r)}
		})
	case isNew:
		s.Emit("pod_created_event", object{"uri": "/v2/pods", "clientIp": client})
	default:
		s.Emit("pod_updated_event", object{"uri": "/v2/pods" + r.app.ID, "clientIp": client})
	}
}

func (s *Server) announceDeletion(last *entry) {
	// The deployment that stops an app has a version of its own.
	e := *last
	e.revisions = append(e.revisions[:len(e.revisions):len(e.revisions)], newRevision(e.app, s.versionAfter(e.newest().version)))
	s.announceDeployment(&e, "deployment_info", "Stop")
	s.announceStored("/", e.newest().version)
	if e.app.Pod {
		s.Emit("pod_deleted_event", object{"uri": "/v2/pods" + e.app.ID})
	}
	for _, t := range e.tasks {
		s.announceTask(taskChange{was: t})
	}
	s.Emit("app_terminated_event", object{"appId": e.app.ID})
	s.announceDeployment(&e, "deployment_step_success", "Stop")
	s.announceDeployment(&e, "deployment_success", "Stop")
}

func (s *Server) announceDeployment(e *entry, eventType, verb string) {
	s.emit(eventType, func() object {
		step := object{"actions": []object{actionJSON(verb, &e.app)}}
		plan := s.planJSON(e.deploymentID(), e.newest().version, []object{step})
		if eventType == "deployment_success" {
			return object{"id": e.deploymentID(), "plan": plan}
		}
		return object{"plan": plan, "currentStep": step}
	})
}

// planJSON gives Marathon 1.4 the two group trees that it always sends, though with no app in them.
func (s *Server) planJSON(id string, version time.Time, steps []object) object {
	plan := object{"id": id, "version": stamp(version), "steps": steps}
	if s.options.Version == Version1_4 {
		plan["original"], plan["target"] = object{"id": "/"}, object{"id": "/"}
	}
	return plan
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
	switch {
	case change.was == nil || change.now == nil || change.was.State != state:
		s.announceState(t, state)
	case wasHealth == t.Health:
		s.announceStatus(t, state)
	}
	if state == Running && len(t.revision.app.HealthChecks) > 0 && wasHealth != t.Health {
		s.announceHealth(t, wasHealth)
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
			"ipAddresses": t.ipAddresses(), "slaveId": agentID, "message": "", "version": stamp(t.revision.version),
		}
	})
}

// announceCondition takes a task's state, or a condition that Mesos has no state for.
func (s *Server) announceCondition(t *taskEntry, state string) {
	s.emit("instance_changed_event", func() object {
		name := strings.TrimPrefix(state, "TASK_")
		event := t.instanceEvent("condition", name[:1]+strings.ToLower(name[1:]))
		event["host"], event["agentId"] = t.Host, agentID
		if state == "Scheduled" {
			event["host"], event["agentId"] = nil, nil
		}
		return event
	})
}

// announceHealth tells of one round of a task's checks. was is what the round before it found.
func (s *Server) announceHealth(t *taskEntry, was Health) {
	app, isAlive := &t.revision.app, t.Health == Healthy
	hasFlipped := isAlive != (was == Healthy)
	if !app.Pod && t.Health == Unhealthy {
		s.Emit("failed_health_check_event", object{"appId": app.ID, "taskId": t.instanceID(), "healthCheck": app.HealthChecks[0].definition()})
	}
	if !app.Pod && hasFlipped {
		s.Emit("health_status_changed_event", object{"appId": app.ID, "instanceId": t.instanceID(), "alive": isAlive, "version": stamp(t.revision.version)})
	}
	if hasFlipped || was == Unreported && t.Health != Unreported {
		s.emit("instance_health_changed_event", func() object { return t.instanceEvent("healthy", isAlive) })
	}
}

func (t *taskEntry) instanceEvent(key string, value any) object {
	return object{"instanceId": t.instanceID(), "runSpecId": t.revision.app.ID, "runSpecVersion": stamp(t.revision.version), key: value}
}
