package zkhealth

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
)

var urls = map[string]string{
	"zk://a":                             "zk://a:2181 []",
	"\ufeff ZK://A:1, b ,a:01/x//y/\r\n": "zk://a:1,b:2181/x/y []",
	"zk://[::1],[::1]:2/":                "zk://[::1]:2181,[::1]:2 []",
	"zk://me:s@e/c:ret@a/m":              "zk://a:2181/m [{me s@e/c:ret}]",
	"zk://me:sec%25ret@a":                "zk://a:2181 [{me sec%25ret} {me sec%ret}]",
	"zk://me@a":                          "zk://a:2181 [{me }]",
	"zk://me:secret%@a":                  "zk://a:2181 [{me secret%}]",
	"zk://me@x.test:5 0%,#?/:@a/m":       "zk://a:2181/m [{me@x.test 5 0%,#?/:}]",
	"zk://me:secret":                     "",
	"zk://:secret@a":                     "",
	"zk://a/m@b":                         "",
	"http://me:secret@a":                 "",
	"a:2181":                             "",
	"zk:///m":                            "",
	"zk://a:0":                           "",
	"zk://a:65536":                       "",
	"zk://a/b /":                         "",
	"zk://a/../b":                        "",
	"zk://a/b\x00":                       "",
}

func TestParseURL(t *testing.T) {
	for text, want := range urls {
		e, err := ParseURL(text)
		if err != nil {
			if want != "" || strings.Contains(err.Error(), "secret") {
				t.Errorf("%q: %v", text, err)
			}
		} else if got := fmt.Sprintf("%+v %v", e, e.Logins); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for text := range urls {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		e, err := ParseURL(text)
		if err != nil {
			return
		}
		again, err := ParseURL(e.String())
		if err != nil || !slices.Equal(again.Hosts, e.Hosts) || again.Chroot != e.Chroot || again.Logins != nil {
			t.Errorf("%q printed as %q, which reads as %q, %v", text, e, again, err)
		}
	})
}

var replies = map[string]State{
	"Zookeeper version: 3.8.0\nMode: observer\nNode count: 5\n":   Observer,
	"Zookeeper version: 3.4.6\r\nMode: leader\r\n":                Leader,
	"Zookeeper version: 3.8.0\nREAD-ONLY mode\nMode: read-only\n": ReadOnly,
	"This ZooKeeper instance is not currently serving requests\n": NotServing,
	"Zookeeper version: 3.8.0\nMode: lea":                         Unrecognized,
	"Zookeeper version: 3.8.0\nleader\n":                          Unrecognized,
	"imok\x1b[2J":                                                 Unrecognized,
}

func TestParseReply(t *testing.T) {
	for reply, want := range replies {
		if got, _ := parseReply(reply); got != want {
			t.Errorf("%q: got %s, want %s", reply, got, want)
		}
	}
}

func FuzzParseReply(f *testing.F) {
	for reply := range replies {
		f.Add(reply)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		state, detail := parseReply(reply)
		if state.Serving() && !strings.Contains(reply, "\nMode:") || strings.ContainsAny(detail, "\x1b\r\n") {
			t.Errorf("%q gave %s, %q", reply, state, detail)
		}
	})
}

var registrations = map[string]string{
	`{"serviceEndpoint":{"host":"a","port":1},"additionalEndpoints":{"x":{"host":"a","port":2}},"status":"ALIVE"}`: "[a:1 a:2] -1",
	`{"serviceEndpoint":{"host":"a","port":1},"status":"STOPPING"}`:                                                "[] 0",
	"\ufeff" + `{"host":"A.test.","port":"1","weight":0,"haproxy_server_options":"backup"}`:                        "[a.test:1] 0",
	`{"host":"0:0::1","port":1,"weight":1000}`:                                                                     "[[::1]:1] 256",
	`{"address":"a","port":null,"sslPort":2,"payload":"text"}`:                                                     "[a:2] -1",
	`{"address":"a","port":1,"enabled":false}`:                                                                     "[] 0",
	`{"address":"a","port":1,"payload":{"metadata":{"instance_status":"OUT_OF_SERVICE"}}}`:                         "[] 0",
	`{"host":"a","port":1,"weight":-1}`:                                                                            "",
	`{"host":"a; b","port":1}`:                                                                                     "",
	`{"host":"a","port":70000}`:                                                                                    "",
	`a:1`:                                                                                                          "",
}

func TestParseRegistration(t *testing.T) {
	for data, want := range registrations {
		endpoints, weight, err := parseRegistration([]byte(data))
		if got := fmt.Sprint(endpoints, " ", weight); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%s: got %q, %v; want %q", data, got, err, want)
		}
	}
}

func FuzzParseRegistration(f *testing.F) {
	for data := range registrations {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		endpoints, weight, _ := parseRegistration(data)
		if weight < noWeight || weight > app.MaxWeight {
			t.Errorf("%s has weight %d", data, weight)
		}
		for _, e := range endpoints {
			if again, _ := hostPort(e); again != e {
				t.Errorf("%s has endpoint %q, which is not canonical", data, e)
			}
		}
	})
}
