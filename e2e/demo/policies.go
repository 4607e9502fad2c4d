package main

import (
	"context"
	"encoding/base64"
	"maps"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// wikiHash is of the password "demo".
const wikiHash = "$6$demo$xaYAg242RG/EY4k/kcP49.T.9VhXcRON0IgP0S5Gd6sjdtt8oMWkfCFu.PE6zK1w/06gz0EXGQVnxkVH2TZxG0"

func (s *stage) askPassword(ctx context.Context) error {
	if err := s.launch(ctx, wiki, "HAPROXY_0_AUTH", "staff:ops:"+wikiHash); err != nil {
		return err
	}
	return s.showLogins(ctx, "ops:guess", "ops:demo")
}

func (s *stage) limitRate(ctx context.Context) error {
	deployment := s.change(wiki, func(d *marathontest.Definition) {
		d.Labels = maps.Clone(d.Labels)
		d.Labels["PACER_0_RATE_LIMIT"] = "3/m"
	})
	if err := finish(ctx, deployment); err != nil {
		return err
	}
	return s.showLogins(ctx, "ops:demo", "ops:demo", "ops:demo", "ops:demo")
}

// showLogins asks /wiki with each, once HAProxy is in step, and tells the statuses.
func (s *stage) showLogins(ctx context.Context, logins ...string) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	for _, login := range logins {
		reply, err := rig.Get(s.url(httpPort), "Host", wiki.host, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login)))
		if err != nil {
			return err
		}
		s.say("  GET / as %-10s %d", login, reply.Status)
	}
	return nil
}
