package rig

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	requestTimeout = 20 * time.Second
	// maxTraffic ends traffic that nobody has stopped.
	maxTraffic = 30 * time.Minute
)

// Reply is a response, with the task's answer if a task made it.
type Reply struct {
	Status int
	Header http.Header
	Answer Answer
}

// NewClient follows no redirect and uses no proxy.
func NewClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport: transport, Timeout: requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

var unpooled = NewClient(&http.Transport{DisableKeepAlives: true})

// Get makes one request on a connection of its own. Headers come as name and value, Host included.
func Get(url string, headers ...string) (Reply, error) { return GetWith(unpooled, url, headers...) }

// GetWith is [Get] with a client of the caller's.
func GetWith(client *http.Client, url string, headers ...string) (Reply, error) {
	request, err := NewRequest(http.MethodGet, url)
	if err != nil {
		return Reply{}, err
	}
	return send(client, request, headers)
}

// NewRequest gives a POST a small body.
func NewRequest(method, url string) (*http.Request, error) {
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader("order=1")
	}
	return http.NewRequestWithContext(context.Background(), method, url, body)
}

func send(client *http.Client, request *http.Request, headers []string) (Reply, error) {
	for i := 0; i+1 < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	reply := Reply{Status: response.StatusCode, Header: response.Header}
	_ = json.Unmarshal(body, &reply.Answer) // HAProxy's own pages are no answers.
	return reply, err
}

// Traffic is a steady load on one app.
type Traffic struct {
	stop    context.CancelFunc
	clients sync.WaitGroup

	mu     sync.Mutex
	totals Totals
}

// Totals counts requests. Misrouted ones, which another app answered, are not among the failures.
type Totals struct {
	Requests, Failures, Misrouted int
	FirstFault                    string
}

// StartTraffic has some clients ask for url, each with a pause between its requests, and expects
// app to answer.
func StartTraffic(app string, clients int, pause time.Duration, url string, headers ...string) *Traffic {
	return startTraffic(app, slices.Repeat([]habit{{http.MethodGet, true}}, clients), pause, url, headers)
}

// StartMixedTraffic is [StartTraffic] with four clients, which send GETs and POSTs on kept and new connections.
func StartMixedTraffic(app string, pause time.Duration, url string, headers ...string) *Traffic {
	habits := []habit{{http.MethodGet, true}, {http.MethodGet, false}, {http.MethodPost, true}, {http.MethodPost, false}}
	return startTraffic(app, habits, pause, url, headers)
}

// StartReloadTraffic is [StartMixedTraffic] with no POST on a kept connection. At a reload, HAProxy closes those
// that are idle, and a client repeats only a GET that meets the closing.
func StartReloadTraffic(app string, pause time.Duration, url string, headers ...string) *Traffic {
	return startTraffic(app, []habit{{http.MethodGet, true}, {http.MethodGet, false}, {http.MethodPost, false}}, pause, url, headers)
}

// habit is how one client asks.
type habit struct {
	method          string
	keepsConnection bool
}

func startTraffic(app string, habits []habit, pause time.Duration, url string, headers []string) *Traffic {
	ctx, stop := context.WithTimeout(context.Background(), maxTraffic)
	t := &Traffic{stop: stop}
	for _, h := range habits {
		t.clients.Go(func() {
			client := NewClient(&http.Transport{DisableKeepAlives: !h.keepsConnection})
			defer client.CloseIdleConnections()
			for ; ctx.Err() == nil; time.Sleep(pause) {
				var reply Reply
				request, err := NewRequest(h.method, url)
				if err == nil {
					reply, err = send(client, request, headers)
				}
				t.count(app, reply, err)
			}
		})
	}
	return t
}

func (t *Traffic) count(app string, reply Reply, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Requests++
	switch {
	case err != nil || reply.Status != http.StatusOK:
		t.totals.Failures++
	case reply.Answer.App != app:
		t.totals.Misrouted++
	default:
		return
	}
	if t.totals.FirstFault == "" {
		t.totals.FirstFault = fmt.Sprintf("status %d from %q, error %v", reply.Status, reply.Answer.App, err)
	}
}

// Totals returns the counts so far.
func (t *Traffic) Totals() Totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.totals
}

// Stop waits for the requests in flight. It may be called again.
func (t *Traffic) Stop() Totals {
	t.stop()
	t.clients.Wait()
	return t.Totals()
}

// Stream is a long-lived connection to a task, like a WebSocket.
type Stream struct {
	net.Conn
	// Task is the id of the task at the other end.
	Task   string
	reader *bufio.Reader
}

// OpenStream works through an HTTP or a TCP backend.
func OpenStream(addr netip.AddrPort, host string) (*Stream, error) {
	conn, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(context.Background(), "tcp", addr.String())
	if err != nil {
		return nil, err
	}
	s := &Stream{Conn: conn, reader: bufio.NewReader(conn)}
	_ = conn.SetDeadline(time.Now().Add(requestTimeout))
	_, _ = fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n", host)
	response, err := http.ReadResponse(s.reader, nil)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, errors.Join(fmt.Errorf("opening a stream: %s", response.Status), conn.Close())
	}
	s.Task = response.Header.Get("Task")
	return s, nil
}

// Ping fails if the stream has been cut.
func (s *Stream) Ping() error {
	_ = s.SetDeadline(time.Now().Add(requestTimeout))
	if _, err := io.WriteString(s, "ping\n"); err != nil {
		return err
	}
	line, err := s.reader.ReadString('\n')
	if err == nil && line != "ping\n" {
		return fmt.Errorf("the stream answered %q", line)
	}
	return err
}
