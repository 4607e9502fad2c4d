package e2e

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

const requestPause = 15 * time.Millisecond

// ask makes GETs and POSTs until ctx ends. Those by host name keep their connection for a while.
// Connections come from many addresses, so that balancing by source spreads them.
func (s *rolloutSite) ask(ctx context.Context) {
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 20, byte(rand.IntN(256)), byte(1+rand.IntN(254)))}}
		return dialer.DialContext(ctx, network, addr)
	}
	byHost, byPort := rig.NewClient(&http.Transport{DialContext: dial}), rig.NewClient(&http.Transport{DialContext: dial, DisableKeepAlives: true})
	defer byHost.CloseIdleConnections()
	for n := 0; pause(ctx, requestPause); n++ {
		if n%8 == 0 {
			byHost.CloseIdleConnections()
		}
		var routes []string
		s.mu.Lock()
		for route, periods := range s.routes {
			if periods[len(periods)-1].to.IsZero() {
				routes = append(routes, route)
			}
		}
		s.mu.Unlock()
		if len(routes) == 0 {
			continue
		}
		slices.Sort(routes)
		q := request{route: routes[n%len(routes)], method: http.MethodGet, period: period{from: time.Now()}}
		if rand.IntN(2) == 0 {
			q.method = http.MethodPost
		}
		if strings.HasPrefix(q.route, ":") {
			q.err = q.send(byPort, s.addr.String()+q.route, "")
		} else {
			q.err = q.send(byHost, netip.AddrPortFrom(s.addr, httpPort).String(), q.route)
		}
		q.to = time.Now()
		s.mu.Lock()
		s.requests = append(s.requests, q)
		s.mu.Unlock()
	}
}

func (q *request) send(client *http.Client, addr, host string) error {
	asked, err := rig.NewRequest(q.method, "http://"+addr+"/")
	if err != nil {
		return err
	}
	asked.Host = host
	response, err := client.Do(asked)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	q.status = response.StatusCode
	_ = json.Unmarshal(body, q) // HAProxy's own pages name no task.
	return err
}

// report judges the site's requests, and fails the test with the first of each run of faults.
func (s *rolloutSite) report() tally {
	record := siteRecord{prefix: s.prefix, clock: &s.clock, history: s.scheduler.History(), routes: s.routes, tcp: s.tcp, observesPorts: s.observesPorts}
	e := newEvidence(record, "")
	result := tally{requests: len(s.requests)}
	var passed []request
	var last time.Time
	for _, q := range s.requests {
		isOwed, fault := e.judge(q)
		if isOwed {
			result.owed++
		}
		if fault == "" {
			if !q.succeeded(s.prefix) {
				result.excused++
			}
			passed = append(passed, q)
			continue
		}
		result.failures++
		if q.from.Sub(last) > 2*time.Second {
			s.t.Errorf("%s %s: %s: %s", q.from.Format(timeOfDay), s.prefix, fault, q)
			s.log.Printf("%s FAULT at %s: %s: %s\n%s", s.prefix, q.from.Format(timeOfDay), fault, q, e.describe(q))
		}
		last = q.to
	}
	result.needed = countNeeds(record, passed)
	return result
}

// countNeeds judges the requests that passed again, without each relaxation in turn.
func countNeeds(record siteRecord, passed []request) map[relaxation]int {
	lives := map[string]marathontest.Life{}
	for _, life := range record.history {
		lives[life.ID] = life
	}
	// Most requests got a 200 from a task that had not been withdrawn, which needs no relaxation.
	passed = slices.DeleteFunc(passed, func(q request) bool {
		withdrawn := lives[q.Task].Withdrawn
		return q.succeeded(record.prefix) && (withdrawn.IsZero() || withdrawn.After(q.to))
	})
	needed := map[relaxation]int{}
	for _, r := range relaxations {
		stricter := newEvidence(record, r)
		needed[r] = 0
		for _, q := range passed {
			_, fault := stricter.judge(q)
			if fault != "" {
				needed[r]++
			}
		}
	}
	return needed
}
