package marathon

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/pacer/pacer/marathon/internal/api"
	mt "github.com/pacer/pacer/marathon/marathontest"
)

func withUser(url, userinfo string) string { return strings.Replace(url, "://", "://"+userinfo+"@", 1) }

func TestBasicAuthOverTLS(t *testing.T) {
	s := simulate(t, mt.Options{TLS: true, User: "lb", Password: "p/w"})
	readAll(t, connect(t, Config{URLs: s.URLs, TLS: s.TLSConfig(), User: "lb", Password: "p/w"}))
	readAll(t, connect(t, Config{URLs: []string{withUser(s.URL, "lb:p%2Fw")}, TLS: s.TLSConfig()}))

	_, err := connect(t, Config{URLs: s.URLs, User: "lb", Password: "p/w"}).Apps(t.Context())
	failsWith(t, err, "certificate", "CA")
	_, err = connect(t, Config{URLs: s.URLs, TLS: s.TLSConfig()}).Apps(t.Context())
	failsWith(t, err, "401", "credentials")
}

func TestErrorsHoldNoSecret(t *testing.T) {
	s := simulate(t, mt.Options{User: "lb", Password: "right", Nodes: 2})
	s.Stop(1)
	for _, config := range []Config{
		{URLs: []string{withUser(s.URLs[0], "lb:hunter2"), withUser(s.URLs[1], "lb:hunter2")}},
		{URLs: []string{withUser(s.URL, "lb:hunter2%")}},
		{URLs: []string{withUser(s.URL, "lb:1/hunter2")}},
		{URLs: []string{withUser(s.URL, "lb:hunter2#")}},
		{URLs: []string{"ftp://lb:hunter2@127.0.0.1"}},
		{URLs: s.URLs, Token: func() (string, error) { return "hunter2\nmore", nil }},
		{URLs: s.URLs, ServiceAccount: []byte(`{"uid":"a","private_key":"hunter2"}`)},
		{URLs: s.URLs, ServiceAccount: []byte(`hunter2`)},
		{URLs: s.URLs, Password: "hunter2", ServiceAccount: []byte(`{}`)},
	} {
		c, err := New(config)
		if err == nil {
			_, err = c.Apps(t.Context())
			c.Close()
		}
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v: %v", config.URLs, err)
		}
	}
}

func TestTokenIsReadAgain(t *testing.T) {
	s := simulate(t, mt.Options{Token: "first"})
	token := "first\r\n"
	c := connect(t, Config{URLs: s.URLs, Token: func() (string, error) { return token, nil }})
	readAll(t, c)
	s.SetTokens("second")
	_, err := c.Apps(t.Context())
	failsWith(t, err, "401")
	token = "second"
	readAll(t, c)
}

func TestCredentialsFollowOnlyToKnownNodes(t *testing.T) {
	s := simulate(t, mt.Options{User: "lb", Password: "pw"})
	standby := proxied(t, s, func(http.ResponseWriter, *http.Request) bool { return false })

	_, err := connect(t, Config{URLs: []string{standby}, User: "lb", Password: "pw"}).Apps(t.Context())
	failsWith(t, err, "redirected to "+s.URL, "401")

	s.ResetStats()
	readAll(t, connect(t, Config{URLs: []string{withUser(standby, "lb:pw"), s.URL}}))
	equal(t, "lists", s.Stats().Lists, 1)
}

func TestAFailedLoginNamesItsStatusAndRemedy(t *testing.T) {
	s := simulate(t, mt.Options{ServiceAccount: true})
	for code, want := range map[int]string{
		http.StatusUnauthorized:       "401 Unauthorized: check the service account's uid and key",
		http.StatusNotFound:           "404 Not Found: check that the login_endpoint",
		http.StatusTemporaryRedirect:  "307 Temporary Redirect: it leads to https://127.0.0.1:1/login",
		http.StatusServiceUnavailable: "503 Service Unavailable: the login service is down",
	} {
		login := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "https://127.0.0.1:1/login", code)
		}))
		account := strings.Replace(string(s.ServiceAccount()), s.URL, login.URL, 1)
		_, err := connect(t, Config{URLs: s.URLs, ServiceAccount: []byte(account), Timeout: patience}).Apps(t.Context())
		failsWith(t, err, "log in", want)
		equal(t, "taken for Marathon's status", api.HasStatus(err, code), false)
		login.Close()
	}
}

func TestCredentialsFollowToANodeWhoseSchemeIsNotKnownYet(t *testing.T) {
	s := simulate(t, mt.Options{User: "lb", Password: "pw"})
	first := strings.TrimPrefix(proxied(t, s, func(http.ResponseWriter, *http.Request) bool { return false }), "http://")
	discover := func(context.Context) ([]string, error) { return []string{first, s.Candidates()[0]}, nil }
	c := connect(t, Config{Discover: discover, TLS: &tls.Config{}, User: "lb", Password: "pw"})
	info, err := c.Info(t.Context())
	equal(t, "error", err, nil)
	equal(t, "the node that was asked", info.URL, "http://"+first)
}
