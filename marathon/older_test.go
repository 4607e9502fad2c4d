package marathon

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// labelsOf returns the labels of an app in the group, from pairs such as "HAPROXY_0_VHOST=a.test".
func labelsOf(pairs ...string) object {
	labels := object{"HAPROXY_GROUP": "external"}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		labels[key] = value
	}
	return labels
}

func TestOldTaskKeepsItsOwnCheckAndSettings(t *testing.T) {
	const ssl = "HAPROXY_0_BACKEND_SERVER_OPTIONS=server {serverName} {host_ipv4}:{port} ssl verify none"
	checked := func(check object, labels ...string) object {
		return object{"ports": []int{80, 81}, "healthChecks": []object{check}, "labels": labelsOf(append(labels, "HAPROXY_0_MODE=http")...)}
	}
	health, usual := object{"path": "/health"}, &app.Check{Interval: time.Minute, Fall: 4}
	for name, c := range map[string]struct {
		before, after object
		check         *app.Check
		settings      *app.TaskSettings
	}{
		"nothing that matters": {checked(health), checked(health, "PACER_0_WEIGHT=2"), usual, nil},
		"path":                 {checked(health), checked(object{"path": "/new"}), usual, &app.TaskSettings{CheckPath: "/health"}},
		"from TCP":             {checked(object{"protocol": "TCP"}), checked(health), usual, &app.TaskSettings{}},
		"to TCP":               {checked(health), checked(object{"protocol": "TCP"}), usual, &app.TaskSettings{CheckPath: "/health"}},
		"from none":            {checked(object{"protocol": "COMMAND"}), checked(health), nil, &app.TaskSettings{}},
		"from HTTPS": {
			checked(with(health, object{"protocol": "HTTPS"})), checked(health), &app.Check{Interval: time.Minute, Fall: 4, TLS: true}, nil,
		},
		"slow start": {checked(health, "PACER_0_SLOWSTART=5s"), checked(health), usual, &app.TaskSettings{CheckPath: "/health", SlowStart: 5 * time.Second}},
		"from ssl":   {checked(health, ssl), checked(health), usual, &app.TaskSettings{CheckPath: "/health", TLSToTasks: true}},
		"to ssl":     {checked(health), checked(health, ssl), usual, &app.TaskSettings{CheckPath: "/health"}},
		"from another check port": {
			checked(with(health, object{"portIndex": 1}), "HAPROXY_0_BACKEND_HEALTHCHECK_PORT_INDEX=1"), checked(health),
			&app.Check{Interval: time.Minute, Fall: 4, Port: 181}, nil,
		},
		"to another check port": {checked(health), checked(with(health, object{"portIndex": 1}), "HAPROXY_0_BACKEND_HEALTHCHECK_PORT_INDEX=1"), usual, nil},
	} {
		for who, app := range newScript(t).deploy(t, c.before, c.after, 180, 181) {
			equal(t, name+": the check, for a "+who, app.Services[0].Tasks[0].Check, c.check)
			equal(t, name+": the settings, for a "+who, app.Services[0].Tasks[0].Settings, c.settings)
		}
	}
}

func TestOldTaskKeepsItsPort(t *testing.T) {
	// A port is "number" or "number/name".
	ports := func(list string, labels ...string) object {
		var defined []object
		for word := range strings.FieldsSeq(list) {
			var number int
			var name string
			_, _ = fmt.Sscanf(word, "%d/%s", &number, &name)
			defined = append(defined, object{"port": number, "name": name})
		}
		return object{"portDefinitions": defined, "labels": labelsOf(labels...)}
	}
	bridge := func(first, second int) object {
		return object{"networks": []object{{"mode": "container/bridge"}}, "container": object{"portMappings": []object{
			{"servicePort": 80, "containerPort": first}, {"servicePort": 81, "containerPort": second},
		}}}
	}
	const www0, www1 = "HAPROXY_0_VHOST=www.test", "HAPROXY_1_VHOST=www.test"
	for name, c := range map[string]struct {
		before, after object
		want          string
	}{
		"added in front":            {ports("80 81"), ports("79 80 81"), "a_79:0 a_80:1 a_81:2"},
		"removed":                   {ports("80 81"), ports("81"), "a_81:2 unserved:1"},
		"reordered":                 {ports("80 81"), ports("81 80"), "a_81:2 a_80:1"},
		"renumbered":                {ports("80 81"), ports("90 91"), "a_90:1 a_91:2"},
		"renumbered and reordered":  {ports("80/web 81/admin"), ports("91/admin 90/web"), "a_91:2 a_90:1"},
		"known only by its host":    {ports("80 81", www0), ports("91 90", www1), "a_91:0 a_90:1 unserved:2"},
		"host moved to a new port":  {ports("80 81", www0), ports("80 81 82", "HAPROXY_2_VHOST=www.test"), "a_80:1 a_81:2 a_82:1"},
		"numbers swapped":           {ports("80/web 81/admin", www0), ports("81/web 80/admin", www0), "a_81:1 a_80:2"},
		"numbers assigned in order": {ports("80/web 81/admin", www0), ports("80/new 81/web 82/admin", www1), "a_80:0 a_81:1 a_82:2"},
		"numbers from labels": {
			ports("80 81", "HAPROXY_0_PORT=443", "HAPROXY_1_PORT=22"), ports("80 81", "HAPROXY_0_PORT=22", "HAPROXY_1_PORT=443"), "a_22:2 a_443:1",
		},
		"container ports renumbered": {bridge(8, 9), bridge(18, 19), "a_80:1 a_81:2"},
	} {
		for who, app := range newScript(t).deploy(t, c.before, c.after, 1, 2) {
			var got []string
			for _, service := range app.Services {
				got = append(got, fmt.Sprint(service.Name, ":", service.Tasks[0].Addr.Port()))
			}
			for _, task := range app.Unserved {
				got = append(got, fmt.Sprint("unserved:", task.Addr.Port()))
			}
			equal(t, name+", for a "+who, strings.Join(got, " "), c.want)
		}
	}
}

func TestOldPodInstanceKeepsItsOwnSettings(t *testing.T) {
	spec := func(version, path string, labels ...string) object {
		return object{"id": "/p", "version": version, "labels": labelsOf(append(labels, "HAPROXY_0_PORT=80", "HAPROXY_0_MODE=http")...), "containers": []object{{
			"name": "c", "endpoints": []object{{"name": "web", "hostPort": 0}}, "healthCheck": object{"http": object{"endpoint": "web", "path": path}},
		}}}
	}
	s := newScript(t)
	s.set("/v2/apps", `{"apps":[]}`)
	s.set("/v2/pods/p::versions/"+v1, spec(v1, "/old", "PACER_0_SLOWSTART=1s"))
	s.set("/v2/pods/::status", []object{{"id": "/p", "spec": spec(v2, "/new"), "instances": []object{{
		"id": "i", "status": "STABLE", "agentHostname": "127.0.0.2", "specReference": "/v2/pods/p::versions/" + v1,
		"containers": []object{{"name": "c", "status": "TASK_RUNNING", "endpoints": []object{{"name": "web", "allocatedHostPort": 1}}}},
	}}}})
	task := readAll(t, s.client(t))[0].Services[0].Tasks[0]
	equal(t, "check", task.Check, &app.Check{Interval: time.Minute, Fall: 4})
	equal(t, "settings", task.Settings, &app.TaskSettings{CheckPath: "/old", SlowStart: time.Second})
}

func TestTaskNewerThanItsApp(t *testing.T) {
	s := newScript(t)
	s.put(appAt(v2, object{"ports": []int{81, 80}}))
	s.put(appAt(v1, nil), taskAt("new", v2, object{"ports": []int{181, 180}}))
	equal(t, "servers", servers(readApp(t, s.client(t), "/a")), []string{"a_80 127.0.0.2:180"})
}

func TestUnknownDefinitionTakesNoTaskOut(t *testing.T) {
	s := newScript(t)
	s.put(appAt(v2, object{"ports": []int{80, 81}, "healthChecks": []object{{"path": "/new"}}}),
		taskAt("old", v1, object{"ports": []int{1, 2}, "healthCheckResults": []object{{"alive": true}}}))
	app := readApp(t, s.client(t), "/a")
	equal(t, "dropped by Marathon", fmt.Sprint(states(t, app), " ", app.Services[0].Tasks[0].Check, app.Unreadable), "old=serving <nil> false")

	s.set("/v2/apps/a/versions/"+v1, http.StatusInternalServerError)
	app = readApp(t, s.client(t), "/a")
	equal(t, "not readable", fmt.Sprint(states(t, app), " ", app.Services[0].Tasks[0].Check, app.Unreadable), "old=unknown <nil> true")
}
