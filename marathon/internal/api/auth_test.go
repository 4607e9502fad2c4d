package api

import (
	"strings"
	"testing"
	"time"

	mt "github.com/pacer/pacer/marathon/marathontest"
)

func TestServiceAccount(t *testing.T) {
	s := simulate(t, mt.Options{ServiceAccount: true, TLS: true, BasePath: "/marathon"})
	c := connect(t, Config{URLs: s.URLs, TLS: s.TLSConfig(), ServiceAccount: s.ServiceAccount(), Timeout: patience})
	readAll(t, c)
	readAll(t, c)
	equal(t, "logins", s.Stats().Logins, 1)

	s.SetTokens()
	readAll(t, c)
	equal(t, "logins after a 401", s.Stats().Logins, 2)

	account := c.account
	account.session.Store(&session{header: account.session.Load().header, expires: time.Now().Add(time.Minute)})
	readAll(t, c)
	equal(t, "logins near the session's end", s.Stats().Logins, 3)

	stranger := strings.Replace(string(s.ServiceAccount()), `"load-balancer"`, `"stranger"`, 1)
	err := getApps(t, connect(t, Config{URLs: s.URLs, TLS: s.TLSConfig(), ServiceAccount: []byte(stranger), Timeout: patience}))
	failsWith(t, err, "log in", "401")
}
