package marathon

import (
	"testing"
	"time"
)

// A pod with no check has no history to mark. This one is young, as Marathon's clock is ahead.
func TestADegradedPodWithNoCheckIsNotUnchecked(t *testing.T) {
	s := newScript(t)
	checked := taskAt("u", v1, object{"healthCheckResults": []object{{"alive": true, "firstSuccess": ago(time.Hour)}}})
	s.set("/v2/apps", object{"apps": []object{
		with(appAt(v1, object{"healthChecks": []object{{"protocol": "HTTP"}}}), object{"id": "/b", "tasks": []object{checked}}),
	}})
	s.set("/v2/pods/::status", []object{{
		"id": "/a",
		"spec": object{
			"id": "/a", "labels": object{"HAPROXY_GROUP": "external", "HAPROXY_0_PORT": "10000"},
			"containers": []object{{"name": "main", "endpoints": []object{{"name": "web", "hostPort": 0}}}},
		},
		"instances": []object{{
			"id": "i", "status": "DEGRADED", "statusSince": ago(-time.Minute), "agentHostname": "127.0.0.2",
			"containers": []object{{"name": "main", "status": "TASK_RUNNING", "endpoints": []object{{"name": "web", "allocatedHostPort": 31000}}}},
		}},
	}})
	equal(t, "the verdict", states(t, readAll(t, s.client(t))[0]), "i=unknown")
}
