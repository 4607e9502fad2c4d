package dataplane

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

const (
	// callTimeout includes retries. The statistics of 10,000 servers take the API several seconds.
	callTimeout = time.Minute
	// maxReply is the statistics of some 500,000 servers.
	maxReply = 256 << 20

	speaksTLS = "it speaks TLS on that port: use https://"
)

// client speaks HTTP to the API, and turns its failures into errors that name their cause.
type client struct {
	base           string
	user, password string
	http           *retryablehttp.Client
	log            zerolog.Logger
}

func newClient(config Config) (*client, error) {
	// The errors leave out the URL, in which a mistyped password could be anywhere.
	base, err := url.Parse(strings.TrimSpace(config.URL))
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" ||
		strings.Contains(base.Path, "@") || base.RawQuery != "" || base.Fragment != "" {
		return nil, errors.New("the Data Plane API's address is not like http(s)://[user:password@]host:port: percent-encode a password's special characters, or give it apart")
	}
	password, _ := base.User.Password()
	path := strings.TrimRight(base.EscapedPath(), "/")
	c := &client{
		base:     base.Scheme + "://" + base.Host + strings.TrimSuffix(strings.TrimSuffix(path, "/v2"), "/v3"),
		user:     cmp.Or(config.User, base.User.Username()),
		password: cmp.Or(config.Password, password),
		http:     retryablehttp.NewClient(),
		log:      config.Log,
	}
	if c.user == "" && c.password != "" {
		return nil, fmt.Errorf("the Data Plane API at %s has a password but no user: set --haproxy-user", c.base)
	}
	c.http.Logger = nil
	c.http.RetryMax, c.http.RetryWaitMin, c.http.RetryWaitMax = 2, 50*time.Millisecond, 200*time.Millisecond
	c.http.CheckRetry = worthRetrying
	c.http.Backoff = retryablehttp.LinearJitterBackoff
	c.http.ErrorHandler = retryablehttp.PassthroughErrorHandler
	c.http.HTTPClient.Transport.(*http.Transport).TLSClientConfig = config.TLS.Clone()
	// A redirect could lead anywhere, even to an endpoint that reloads.
	c.http.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c, nil
}

// unrepeatable is the context key that marks a request which must not be retried.
type unrepeatable struct{}

// worthRetrying leaves out 500, which is how the API passes on HAProxy's refusals.
func worthRetrying(ctx context.Context, response *http.Response, err error) (bool, error) {
	if ctx.Err() != nil || ctx.Value(unrepeatable{}) != nil {
		return false, nil
	}
	if err != nil {
		return tlsAdvice(err) == "", nil
	}
	return slices.Contains([]int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}, response.StatusCode), nil
}

// tlsAdvice returns the remedy for a failed handshake, or nothing for any other error.
func tlsAdvice(err error) string {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	switch {
	case unverified:
		return "its certificate is not trusted: use a host name that it lists, and name its authority with --haproxy-ca"
	case alert != nil && alert.Op == "remote error":
		return "it refused the TLS handshake: if it wants a client certificate, check --haproxy-cert and --haproxy-key"
	case errors.Is(err, http.ErrSchemeMismatch):
		return "it does not speak TLS on that port: use http://"
	case strings.Contains(err.Error(), `malformed HTTP response "\x15`): // That byte begins a TLS alert.
		return speaksTLS
	default:
		return ""
	}
}

// refusal is an error status from the API itself. After any other error, more requests are futile.
type refusal struct {
	request string
	status  int
	message string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the Data Plane API answered %s with status %d: %s", r.request, r.status, r.message)
}

// refused reports whether err is a refusal with one of the statuses.
func refused(err error, statuses ...int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && slices.Contains(statuses, r.status)
}

// said reports whether err is a refusal that holds the words.
func said(err error, words string) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && strings.Contains(r.message, words)
}

// errUnavailable marks the failures that every further request would meet too.
var errUnavailable = errors.New("cannot use the Data Plane API")

func (c *client) unavailable(format string, args ...any) error {
	return fmt.Errorf("%w at %s: %w", errUnavailable, c.base, fmt.Errorf(format, args...))
}

func (c *client) get(ctx context.Context, at endpoint, reply any) error {
	return c.do(ctx, http.MethodGet, at, "", nil, reply)
}

func (c *client) delete(ctx context.Context, at endpoint) error {
	return c.do(ctx, http.MethodDelete, at, "", nil, nil)
}

func (c *client) send(ctx context.Context, method string, at endpoint, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return c.do(ctx, method, at, "application/json", encoded, reply)
}

// do makes a request, and decodes a successful answer into reply unless that is nil.
func (c *client) do(ctx context.Context, method string, at endpoint, contentType string, body []byte, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := retryablehttp.NewRequestWithContext(ctx, method, c.base+string(at), body)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json")
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	if c.user != "" {
		request.SetBasicAuth(c.user, c.password)
	}
	response, err := c.http.Do(request)
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return c.unavailable("%s", tlsAdvice(err))
	case request.URL.Scheme == "http" && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)):
		return c.unavailable("no answer: check that it runs and, if it speaks TLS on that port, use https://: %w", err)
	case err != nil:
		return c.unavailable("%s: %w", cmp.Or(tlsAdvice(err), "no answer: check that it runs and listens there"), err)
	}
	defer response.Body.Close()

	name := method + " " + string(at)
	c.log.Trace().Str("request", name).Int("status", response.StatusCode).Msg("called the Data Plane API")
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReply))
	if err != nil {
		return c.unavailable("its answer to %s was cut off, or is over %d MiB: %w", name, maxReply>>20, err)
	}
	return c.judge(name, response, bytes.TrimSpace(text), reply)
}

// wrongPort matches what Go's server and nginx say to plain HTTP on a TLS port.
var wrongPort = regexp.MustCompile(`HTTP request (to an|was sent to) HTTPS`)

func (c *client) judge(request string, response *http.Response, body []byte, reply any) error {
	status := response.StatusCode
	switch {
	case status == http.StatusUnauthorized && c.user == "":
		return c.unavailable("it wants a user and a password: set --haproxy-user and --haproxy-password-file")
	case status == http.StatusUnauthorized: // Some releases repeat the password in the body.
		return c.unavailable("it refused the user or the password: check them against its userlist")
	case status/100 == 3:
		return c.unavailable("%s is redirected (status %d): give the API's own address", request, status)
	case status == http.StatusBadRequest && response.TLS == nil && wrongPort.Match(body):
		return c.unavailable(speaksTLS)
	case bytes.HasPrefix(body, []byte("<")):
		return c.unavailable("%s got an HTML page (status %d), not the API's answer: check the address and any proxy on the way", request, status)
	case status/100 != 2:
		var failure struct{ Message string }
		if json.Unmarshal(body, &failure) != nil || failure.Message == "" {
			failure.Message = string(body)
		}
		return &refusal{request, status, c.printable(failure.Message)}
	case reply == nil:
		return nil
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return c.unavailable("its answer to %s is not the JSON expected: check the address: %w", request, err)
	}
	return nil
}

// printable makes a server's words one short line with no secret in it.
func (c *client) printable(text string) string {
	if c.password != "" {
		text = strings.ReplaceAll(text, c.password, "***")
	}
	text = entry.WithoutSecrets(text)
	return fmt.Sprintf("%.400s", strings.Join(strings.FieldsFunc(text, func(char rune) bool { return !unicode.IsGraphic(char) || char == ' ' }), " "))
}
