package admin

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile"
)

const (
	clientTimeout = answerTimeout + 5*time.Second
	maxReplyBytes = 256 << 20
)

// Client reads the admin server of a running pacer.
type Client struct{ base *url.URL }

// NewClient takes a URL, or the host and port that --listen has.
func NewClient(address string) (Client, error) {
	address = strings.TrimSpace(address)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return Client{}, errors.New("not an HTTP URL: give the status page's, such as http://127.0.0.1:8000")
	}
	return Client{base}, nil
}

// Status returns the status, with each list cut at limit.
func (c Client) Status(ctx context.Context, limit int) (o Overview, err error) {
	if err := c.get(ctx, "status", url.Values{"limit": {strconv.Itoa(limit)}}, &o); err != nil {
		return o, err
	}
	if o.Verdict.Level == "" {
		return o, fmt.Errorf("what answers at %s is not pacer: check --sidecar", c.base.Redacted())
	}
	return o, nil
}

// Apps returns the apps that a search finds on the target at an index.
func (c Client) Apps(ctx context.Context, target int, search string) (list AppList, err error) {
	err = c.get(ctx, "apps", whole(target, "q", search), &list)
	return list, err
}

// App returns an app with all its tasks.
func (c Client) App(ctx context.Context, target int, id string) (app reconcile.AppView, err error) {
	err = c.get(ctx, "app", whole(target, "id", id), &app)
	return app, err
}

func whole(target int, name, value string) url.Values {
	return url.Values{"target": {strconv.Itoa(target)}, "limit": {strconv.Itoa(math.MaxInt32)}, name: {value}}
}

func (c Client) get(ctx context.Context, route string, query url.Values, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	address := c.base.JoinPath("api/v1", route)
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return c.explain(errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		if response.StatusCode == http.StatusBadRequest && response.TLS == nil && strings.Contains(string(text), " HTTPS ") {
			return fmt.Errorf("%s speaks TLS: begin --sidecar with https://", c.base.Host)
		}
		return fmt.Errorf("%s answers %s: %s", c.base.Redacted(), response.Status, strings.TrimSpace(string(text)))
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(reply); err != nil {
		return fmt.Errorf("what answers at %s is not pacer (%w): check --sidecar", c.base.Redacted(), err)
	}
	return nil
}

// explain adds the next step to the error of a request that got no reply.
func (c Client) explain(err error) error {
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	dial, _ := errors.AsType[*net.OpError](err)
	next := `start "pacer run", or give its --listen address as --sidecar`
	switch isConnected := dial == nil || dial.Op != "dial"; {
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%s does not speak TLS: begin --sidecar with http://", c.base.Host)
	case isUntrusted:
		next = "use a host name that the certificate lists, and name its CA's file in SSL_CERT_FILE"
	case isConnected && c.base.Scheme == "http" && !errors.Is(err, context.DeadlineExceeded):
		next = "check --sidecar and, if that port speaks TLS, begin it with https://"
	}
	return fmt.Errorf("no pacer answers at %s (%w): %s", c.base.Redacted(), err, next)
}
