package api

import (
	"io"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	mt "github.com/pacer/pacer/marathon/marathontest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

func simulate(t testing.TB, options mt.Options) *mt.Server {
	s := mt.NewServer(options)
	t.Cleanup(s.Close)
	return s
}

func failsWith(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error %q lacks %q", err, part)
		}
	}
}

func connect(t testing.TB, config Config) *Conn {
	t.Helper()
	config.OnOutage = func() {}
	c, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.CloseIdle)
	return c
}

func getApps(t testing.TB, c *Conn) error {
	return c.Try(t.Context(), func(a Attempt) error {
		return c.Get(t.Context(), a, Request{Path: "/v2/apps"}, func(body io.Reader) error {
			_, err := io.Copy(io.Discard, body)
			return err
		})
	})
}

func readAll(t testing.TB, c *Conn) {
	t.Helper()
	if err := getApps(t, c); err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
