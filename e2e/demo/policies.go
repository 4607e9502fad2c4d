package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

func (s *stage) limitRate(ctx context.Context) error {
	err := finish(ctx, s.change(blog, func(d *marathontest.Definition) {
		d.Labels = maps.Clone(d.Labels)
		d.Labels["PACER_0_RATE_LIMIT"] = "/login 3/m"
	}))
	if err == nil {
		err = s.settle(ctx)
	}
	for _, path := range []string{"login", "login", "login", "LOGIN", "news"} {
		if err == nil {
			err = s.show("GET /"+path, s.url(httpPort)+path, "Host", blog.host)
		}
	}
	return err
}

// wikiHash is of the password "demo".
const wikiHash = "$6$demo$xaYAg242RG/EY4k/kcP49.T.9VhXcRON0IgP0S5Gd6sjdtt8oMWkfCFu.PE6zK1w/06gz0EXGQVnxkVH2TZxG0"

func (s *stage) askPassword(ctx context.Context) error {
	err := s.launch(ctx, wiki, "HAPROXY_0_AUTH", "staff:ops:"+wikiHash)
	if err == nil {
		err = s.settle(ctx)
	}
	for _, login := range []string{"ops:guess", "ops:demo"} {
		if err == nil {
			err = s.show("GET / as "+login, s.url(httpPort), "Host", wiki.host, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login)))
		}
	}
	return err
}

// show makes a request, and tells its status.
func (s *stage) show(what, url string, headers ...string) error {
	reply, err := rig.Get(url, headers...)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	s.say("  %-20s %d", what, reply.Status)
	return nil
}
