package bamboo

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pacer/pacer/marathon"
	mt "github.com/pacer/pacer/marathon/marathontest"
)

// expect makes a request such as "GET /status", and holds the status and body to a beginning.
func (f *fixture) expect(request, body, want string) {
	f.t.Helper()
	method, target, _ := strings.Cut(request, " ")
	reply := httptest.NewRecorder()
	f.API().ServeHTTP(reply, httptest.NewRequestWithContext(f.t.Context(), method, target, strings.NewReader(body)))
	if got := fmt.Sprint(reply.Code, " ", reply.Body); !strings.HasPrefix(got, want) || reply.Code == http.StatusOK && got != want {
		f.t.Errorf("%s:\n got %s\nwant %s", request, got, want)
	}
}

func TestRulesAreWrittenAsBambooWritesThem(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{})
	f.expect("GET /status", "", "200 OK")
	f.expect("GET /api/services", "", "200 {}")
	f.expect("POST /api/services", "\ufeff"+`{"ID":"shop/web","acl":"path_beg /a\n"}`, `200 {"Id":"/shop/web","Acl":"path_beg /a","Config":null}`)
	f.expect("PUT /api/services//ignored", `{"id":"/shop/web","acl":"path_beg /b","config":{"Acl":"x","Team":"t"}}`,
		`200 {"Id":"/shop/web","Acl":"path_beg /b","Config":{"Acl":"x","Team":"t"}}`)
	f.expect("GET /api/services", "", `200 {"/shop/web":{"Id":"/shop/web","Acl":"path_beg /b","Config":{"Acl":"path_beg /b","Team":"t"}}}`)
	f.expect("DELETE /api/services//shop/web", "", "200 null")
	want := []string{
		`create /bamboo/state/%2Fshop%2Fweb {"version":"2","config":{"Acl":"path_beg /a"}}`,
		`set /bamboo/state/%2Fshop%2Fweb {"version":"2","config":{"Acl":"path_beg /b","Team":"t"}}`,
		`set /bamboo/state `,
		`delete /bamboo/state/%2Fshop%2Fweb `,
	}
	if diff := cmp.Diff(want, f.tree.writes); diff != "" {
		t.Error(diff)
	}
	for _, id := range []string{"shop/web", "%2Fshop%2Fweb"} {
		f.tree.store("/shop/web", "path_beg /a")
		f.expect("DELETE /api/services/"+id, "", "200 null")
	}
}

func TestBadRequestsWriteNothing(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{})
	for body, want := range map[string]string{
		`id=/a`:                               "400 the body is not a rule",
		`{"acl":"path_beg /a"}`:               "400 the id is empty",
		`{"id":"/a","acl":"a\nb"}`:            "400 the ACL has a line break",
		`{"id":"/a","config":{"Acl":"a\rb"}}`: "400 the ACL has a line break",
		`{"id":"/a","acl":"` + strings.Repeat("a", maxRule) + `"}`: "400 the rule is larger",
	} {
		f.expect("POST /api/services", body, want)
	}
	f.expect("DELETE /api/services//a", "", `400 "/a" has no stored rule`)
	f.expect("DELETE /api/services", "", "405 this path takes GET, HEAD, POST")
	f.expect("GET /api/other", "", "404")
	f.tree.change(func() { f.tree.failure = errors.New("no session") })
	f.expect("POST /api/services", `{"id":"/a","acl":"path_beg /a"}`, "400 no session")
	f.expect("GET /api/services", "", "400 no session")
	if len(f.tree.writes) > 0 {
		t.Errorf("written: %q", f.tree.writes)
	}
}

func TestStateHasNoSecrets(t *testing.T) {
	app := web("/shop/web", "PASSWORD", "hunter2")
	app.Labels, app.HealthChecks = map[string]string{"HAPROXY_0_AUTH": "r:u:hunter2"}, []mt.HealthCheck{{Path: "/health"}}
	f := newFixture(t, mt.Version1_4, marathon.Options{}, app)
	f.tree.store("/shop/web", "path_beg /a")
	f.expect("GET /api/state", "", "200 null")
	await(t, "/shop/web: */a", f.summary)
	const rules = `"Services":{"/shop/web":{"Id":"/shop/web","Acl":"path_beg /a","Config":{"Acl":"path_beg /a"}}}}`
	f.expect("GET /api/state", "", `200 {"Apps":[{"Id":"/shop/web","MesosDnsId":"web-shop","EscapedId":"::shop::web","SplitId":["","shop","web"],`+
		`"HealthCheckPath":"/health","HealthCheckProtocol":"HTTP","ServicePort":10000,"ServicePorts":[10000,10001],`+
		`"Tasks":[{"Id":"web.1","Host":"127.0.0.2","Port":31000,"Ports":[31000,31001],"Alive":true,"Ready":true}]}],`+rules)

	f.cluster.Delete(app.ID)
	await(t, "", f.summary)
	f.tree.change(func() { f.tree.failure = errors.New("no session") })
	f.expect("GET /api/state", "", `200 {"Apps":[],`+rules)
}

func TestTheCallbackAsksForARead(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{}, web("/a"))
	await(t, "/a: */a", f.summary)
	l := f.listen()
	f.expect("POST /api/marathon/event_callback", "anything", "200 Got it!")
	await(t, "[* *]", l.heard)
}

func TestACallbackOnlyExplainsWhatAReadShows(t *testing.T) {
	app := web("/a")
	app.Tasks = []mt.Task{{ID: "t", Host: "127.0.0.2", Ports: []int{31000}}}
	f := newFixture(t, mt.Version0_7, marathon.Options{}, app)
	await(t, "/a: */a", f.summary)
	l := f.listen()
	f.expect("POST /api/marathon/event_callback", `{"eventType":"status_update_event","appId":"/a","taskId":"t","taskStatus":"TASK_KILLED"}`, "200 Got it!")
	f.summary()
	await(t, "[* *]", l.heard)
	f.cluster.KillTask("/a", "t")
	f.summary()
	await(t, "[* * ended t]", l.heard)

	f.expect("POST /api/marathon/event_callback", `{"appId":"/unknown","taskId":"t","taskStatus":"TASK_KILLED"}`, "200 Got it!")
	f.summary()
	await(t, "[* * ended t *]", l.heard)
}
