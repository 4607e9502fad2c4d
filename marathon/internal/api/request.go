package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	json "github.com/go-json-experiment/json/v1"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/pacer/pacer/marathon/internal/workload"
)

const (
	maxRedirects = 3
	// slowestReply, in timeouts, bounds a reply that keeps trickling in.
	slowestReply = 12

	tryHTTPS = "if that port speaks TLS, begin the URL with https://"
)

// transient picks the failures that a second try may cure: a dropped connection, or a busy Marathon.
func transient(_ context.Context, reply *http.Response, err error) (bool, error) {
	if err != nil {
		return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET), nil
	}
	return reply.StatusCode == http.StatusServiceUnavailable, nil
}

// redirect never leaves HTTPS for HTTP, and lets credentials follow only to a known node. Left alone,
// net/http would drop them for a leader and keep them for any port of the same host.
func (c *Conn) redirect(next *http.Request, via []*http.Request) error {
	if asked := c.nodes.at(via[0].URL); asked != nil {
		c.confirmScheme(asked, via[0].URL.Scheme)
	}
	if len(via) > maxRedirects || via[0].Method != http.MethodGet || leavesTLS(via[len(via)-1].URL, next.URL) {
		return http.ErrUseLastResponse
	}
	next.Header.Del("Authorization")
	known := c.nodes.at(next.URL)
	if known == nil {
		return nil
	}
	if header := cmp.Or(known.authorization, via[0].Header.Get("Authorization")); header != "" {
		next.Header.Set("Authorization", header)
	}
	return nil
}

func leavesTLS(from, to *url.URL) bool { return from.Scheme == "https" && to.Scheme != "https" }

// Request is a GET, relative to a node's base URL.
type Request struct {
	Path, Query string
	// Large replies are worth compressing.
	Large bool
	// stream asks for events, which have no end.
	stream bool
	// leader, if set, gets the leader that any reply names.
	leader *string
}

// Get passes the body of a 200 reply to read. Its errors name the URL, the status and the cause.
func (c *Conn) Get(ctx context.Context, a Attempt, r Request, read func(io.Reader) error) error {
	target := a.baseURL()
	target.Path += r.Path
	err := c.exchange(ctx, a, r, target, read)
	if _, isWrongScheme := errors.AsType[schemeError](err); isWrongScheme {
		scheme := a.correct(target.Scheme)
		if scheme != target.Scheme {
			target.Scheme = scheme
			err = c.exchange(ctx, a, r, target, read)
		}
	}
	if err != nil {
		return fmt.Errorf("GET %s: %w", &target, err)
	}
	return nil
}

func (c *Conn) exchange(ctx context.Context, a Attempt, r Request, target url.URL, read func(io.Reader) error) error {
	target.RawQuery = r.Query
	ctx, dog := newWatchdog(ctx, c.config.Timeout)
	defer dog.stop()
	defer context.AfterFunc(c.term.Load().ctx, func() { dog.cancel(ErrNewLeader) })()

	reply, err := c.send(ctx, a, r, target.String())
	if err != nil {
		return nameRedirect(err, &target, dog.explain(explainTransport(err)))
	}
	defer reply.Body.Close()
	// Some servers answer plain HTTP on their TLS port, with this status.
	mayNeedTLS := reply.StatusCode == http.StatusBadRequest && target.Scheme == "http"
	if !mayNeedTLS {
		c.confirmScheme(a.node, target.Scheme)
	}
	if r.leader != nil {
		*r.leader = reply.Header.Get(leaderHeader)
	}
	dog.body = reply.Body
	if r.stream {
		dog.patience, dog.deadline = c.config.Silence, time.Time{}
	}
	dog.feed()

	var refusal error
	if reply.StatusCode != http.StatusOK {
		refusal = newStatusError(reply, dog)
	}
	readsState := r.Path != infoPath && r.Path != pingPath && !r.stream
	if readsState && (refusal == nil || reply.StatusCode == http.StatusNotFound) {
		if err := c.confirmLeader(ctx, a, reply); err != nil {
			return fmt.Errorf("status %d: %w", reply.StatusCode, err)
		}
	}
	switch {
	case refusal != nil && origin(reply.Request.URL) != origin(&target) && c.nodes.at(reply.Request.URL) == nil:
		// Whatever that server says is not Marathon's word, so the status is not wrapped.
		return fmt.Errorf("redirected to %s, which gets no credentials unless it is among the Marathon URLs: %s", origin(reply.Request.URL), refusal.Error())
	case mayNeedTLS:
		return schemeError{refusal}
	case refusal != nil:
		return refusal
	case reply.ContentLength > workload.MaxReply:
		err = workload.ErrOversized
	default:
		err = read(dog)
	}
	if err != nil {
		return fmt.Errorf("status 200: %w", dog.explain(workload.ExplainReply(err)))
	}
	return nil
}

// confirmScheme notes that a node has answered, and warns once if that leaves a given CA unused.
func (c *Conn) confirmScheme(n *node, scheme string) {
	wasGuess := n.confirm(scheme)
	if wasGuess && scheme == "http" && c.config.TLS != nil {
		c.config.Log.Warn().Stringer("node", n).Msg("Marathon has registered a port without TLS, so pacer uses plain HTTP: for HTTPS, give --marathon its https:// URLs")
	}
}

// send makes the request, and once more if its credentials were refused and could be renewed.
func (c *Conn) send(ctx context.Context, a Attempt, r Request, target string) (*http.Response, error) {
	for renewed := false; ; renewed = true {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
		if err != nil {
			return nil, err
		}
		req.Header.Set("User-Agent", "pacer")
		req.Header.Set("Accept", "application/json")
		if r.stream {
			req.Header.Set("Accept", "text/event-stream")
		}
		if !r.Large {
			req.Header.Set("Accept-Encoding", "identity")
		}
		authorization, err := c.authorization(ctx, a.node)
		if err != nil {
			return nil, err
		}
		if authorization != "" {
			req.Header.Set("Authorization", authorization)
		}

		var reply *http.Response
		if a.last {
			reply, err = c.http.Do(&retryablehttp.Request{Request: req})
		} else {
			reply, err = c.http.HTTPClient.Do(req)
		}
		if err != nil {
			return nil, err
		}
		refused := reply.StatusCode == http.StatusUnauthorized && reply.Request.Header.Get("Authorization") == authorization
		if !refused || renewed || !c.renew(authorization) {
			return reply, nil
		}
		_ = reply.Body.Close()
	}
}

// nameRedirect adds to an explained error where the request went, if that was not the node that it was sent to.
func nameRedirect(err error, asked *url.URL, explained error) error {
	wrapper, ok := errors.AsType[*url.Error](err)
	if !ok || wrapper.Op != "Get" {
		return explained
	}
	if last, err := url.Parse(wrapper.URL); err == nil && origin(last) != origin(asked) {
		return fmt.Errorf("redirected to %s, which must be reachable from here: %w", origin(last), explained)
	}
	return explained
}

// explainTransport drops net/http's own copy of the URL, and adds the remedy where there is one.
func explainTransport(err error) error {
	isPlain := false
	if wrapper, ok := err.(*url.Error); ok { //nolint:errorlint // Only the outermost error repeats the URL.
		err, isPlain = wrapper.Err, strings.HasPrefix(wrapper.URL, "http:")
	}
	// A TLS server answers plain HTTP with an alert, whose first byte is 0x15, or just closes the connection.
	if isPlain && strings.Contains(err.Error(), `malformed HTTP response "\x15`) {
		return schemeError{errors.New("that port speaks TLS: begin the URL with https://")}
	}
	if isPlain && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		return schemeError{fmt.Errorf("the connection was closed with no reply (%w): check that Marathon is running; %s", err, tryHTTPS)}
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w: give the CA that signed Marathon's certificate as --marathon-ca, and use a host name that the certificate lists", err)
	}
	if _, isNotTLS := errors.AsType[tls.RecordHeaderError](err); isNotTLS || errors.Is(err, http.ErrSchemeMismatch) {
		return schemeError{errors.New("that port does not speak TLS: begin the URL with http://, or give Marathon's HTTPS port")}
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w: check the address, and that Marathon is running", err)
	}
	return err
}

// statusError is a reply other than 200.
type statusError struct {
	code int
	// message is Marathon's, and is empty if the body was not its JSON.
	message string
	text    string
}

func (e *statusError) Error() string { return e.text }

func newStatusError(reply *http.Response, body io.Reader) *statusError {
	var explained struct {
		Message string `json:"message"`
	}
	data, _ := io.ReadAll(io.LimitReader(body, 64<<10))
	_ = json.Unmarshal(data, &explained) // A proxy's page has no message.
	code := reply.StatusCode
	text := fmt.Sprintf("status %d %s", code, http.StatusText(code))
	switch target, err := reply.Location(); {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		// The message is left out, as it may repeat the credentials.
		text += ": check the credentials, and that they may view apps and events"
	case err == nil && leavesTLS(reply.Request.URL, target):
		// A standby names its leader's HTTP port, unless Marathon runs with --disable_http.
		text += ": it leads to " + origin(target) + ", and pacer does not leave TLS: give --marathon the https:// URL of every node, or start Marathon with --disable_http"
	case explained.Message != "":
		text += fmt.Sprintf(": %.200q", explained.Message)
	case code == http.StatusBadRequest && reply.TLS == nil:
		text += ": " + tryHTTPS
	case code == http.StatusNotFound:
		text += ": check that the URL and its path are Marathon's"
	case code == http.StatusBadGateway || code == http.StatusServiceUnavailable:
		text += ": Marathon may have no leader"
	}
	return &statusError{code: code, message: explained.Message, text: text}
}

// HasStatus reports whether an error is a reply of Marathon with one of some codes.
func HasStatus(err error, codes ...int) bool {
	refusal, ok := errors.AsType[*statusError](err)
	return ok && slices.Contains(codes, refusal.code)
}

// GetOptional is [Conn.Get] from any node, for a path that may answer 404. That is no error, and read is not called.
func (c *Conn) GetOptional(ctx context.Context, path string, read func(io.Reader) error) error {
	return c.Try(ctx, func(a Attempt) error {
		err := c.Get(ctx, a, Request{Path: path}, read)
		if HasStatus(err, http.StatusNotFound) {
			return nil
		}
		return err
	})
}

// UnlessAbsent drops the error that is Marathon's own word for an unknown id. A proxy's 404 is not.
func UnlessAbsent(err error, noun, id string) error {
	refusal, ok := errors.AsType[*statusError](err)
	if ok && refusal.code == http.StatusNotFound && strings.HasPrefix(refusal.message, noun+" '"+id+"' does not exist") {
		return nil
	}
	return err
}

// watchdog cancels a request that makes no progress. Reading the body through it counts as progress.
type watchdog struct {
	body     io.Reader
	patience time.Duration
	// deadline, if set, is when progress stops counting.
	deadline time.Time
	timer    *time.Timer
	ctx      context.Context
	cancel   context.CancelCauseFunc
}

var errStalled = errors.New("stalled")

func newWatchdog(ctx context.Context, patience time.Duration) (context.Context, *watchdog) {
	w := &watchdog{patience: patience, deadline: time.Now().Add(slowestReply * patience)}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(patience, func() { w.cancel(errStalled) })
	return w.ctx, w
}

func (w *watchdog) feed() {
	if w.deadline.IsZero() || time.Now().Before(w.deadline) {
		w.timer.Reset(w.patience)
	}
}

func (w *watchdog) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	w.feed()
	return n, err
}

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// explain replaces the error that the watchdog's own cancellation caused.
func (w *watchdog) explain(err error) error {
	switch cause := context.Cause(w.ctx); {
	case errors.Is(cause, errStalled):
		return fmt.Errorf("timed out after waiting %s for the node to send more", w.patience)
	case errors.Is(cause, ErrNewLeader):
		return cause
	default:
		return err
	}
}
