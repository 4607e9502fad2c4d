package api

import (
	"bytes"
	"context"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	json "github.com/go-json-experiment/json/v1"
	"github.com/golang-jwt/jwt/v5"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// loadCredentials makes sure that there is one kind at most.
func (c *Conn) loadCredentials() (err error) {
	hasPassword := c.config.User != "" || c.config.Password != ""
	hasToken, hasAccount := c.config.Token != nil, len(c.config.ServiceAccount) > 0
	switch {
	case hasPassword && (hasToken || hasAccount), hasToken && hasAccount:
		return errors.New("several kinds of Marathon credentials are set: keep one of the password, the token and the service account")
	case hasAccount:
		c.account, err = newServiceAccount(c.config.ServiceAccount, c.http, c.config.Timeout)
	}
	return err
}

// authorization returns the Authorization header for a node, or "" if there are no credentials.
func (c *Conn) authorization(ctx context.Context, n *node) (string, error) {
	switch {
	case n.authorization != "":
		return n.authorization, nil
	case c.account != nil:
		return c.account.header(ctx)
	case c.config.User != "", c.config.Password != "":
		return basicAuthorization(c.config.User, c.config.Password), nil
	case c.config.Token == nil:
		return "", nil
	}
	token, err := c.config.Token()
	if err != nil {
		return "", fmt.Errorf("read the DC/OS token: %w", err)
	}
	token = strings.TrimPrefix(strings.TrimSpace(token), "token=")
	if token == "" {
		return "", errors.New("the DC/OS token is empty")
	}
	return "token=" + token, nil
}

// renew is told of a header that was refused, and reports whether the next may differ.
func (c *Conn) renew(refused string) bool {
	if c.account == nil {
		return c.config.Token != nil
	}
	if current := c.account.session.Load(); current != nil && current.header == refused {
		c.account.session.CompareAndSwap(current, nil)
	}
	return true
}

func basicAuthorization(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

const (
	sessionLife = time.Hour
	// A session is replaced this long before its end, which leaves time for logins to fail.
	sessionMargin = 5 * time.Minute
	proofLife     = time.Minute
)

// serviceAccount logs in to DC/OS, and again before the session ends.
type serviceAccount struct {
	uid      string
	key      *rsa.PrivateKey
	endpoint string
	client   *retryablehttp.Client
	timeout  time.Duration
	// turn lets one request log in for all.
	turn    chan struct{}
	session atomic.Pointer[session]
}

type session struct {
	header  string
	expires time.Time
}

func (s *session) lasts(d time.Duration) bool { return s != nil && time.Until(s.expires) > d }

// newServiceAccount passes on no parser's error, as that may quote the secret.
func newServiceAccount(secret []byte, client *retryablehttp.Client, timeout time.Duration) (*serviceAccount, error) {
	var fields struct {
		UID           string `json:"uid"`
		PrivateKey    string `json:"private_key"`
		LoginEndpoint string `json:"login_endpoint"`
	}
	text := transform.NewReader(bytes.NewReader(secret), unicode.BOMOverride(transform.Nop))
	if json.NewDecoder(text).Decode(&fields) != nil || fields.UID == "" {
		return nil, errors.New("the service account is not JSON with uid, private_key and login_endpoint")
	}
	key, err := jwt.ParseRSAPrivateKeyFromPEM([]byte(fields.PrivateKey))
	if err != nil {
		return nil, errors.New("the service account's private_key is not an RSA key in PEM form")
	}
	endpoint, err := url.Parse(fields.LoginEndpoint)
	if err != nil || endpoint.Host == "" || endpoint.User != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, errors.New("the service account's login_endpoint is not a URL like https://leader.mesos/acs/api/v1/auth/login")
	}
	return &serviceAccount{uid: fields.UID, key: key, endpoint: endpoint.String(), client: client, timeout: timeout, turn: make(chan struct{}, 1)}, nil
}

func (a *serviceAccount) header(ctx context.Context) (string, error) {
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	current := a.session.Load()
	if current.lasts(sessionMargin) {
		return current.header, nil
	}
	fresh, err := a.logIn(ctx)
	switch {
	case err == nil:
		a.session.Store(fresh)
		return fresh.header, nil
	case current.lasts(0):
		return current.header, nil
	default:
		// The cause is not wrapped, or it would pass for a fault of the Marathon node that was to be asked.
		return "", fmt.Errorf("log in as %q at %s: %s", a.uid, a.endpoint, err.Error())
	}
}

func (a *serviceAccount) logIn(ctx context.Context) (*session, error) {
	// Half the timeout leaves the other half to the request that is waiting.
	ctx, cancel := context.WithTimeout(ctx, a.timeout/2)
	defer cancel()
	now := time.Now()
	proof, err := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{"uid": a.uid, "exp": now.Add(proofLife).Unix()}).SignedString(a.key)
	if err != nil {
		return nil, err
	}
	body, _ := json.Marshal(map[string]any{"uid": a.uid, "token": proof, "exp": now.Add(sessionLife).Unix()}) // Text and numbers cannot fail.
	req, err := retryablehttp.NewRequestWithContext(ctx, http.MethodPost, a.endpoint, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	reply, err := a.client.Do(req)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no answer within %s: check the login_endpoint, and the DC/OS masters", a.timeout/2)
	}
	if err != nil {
		return nil, explainTransport(err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d %s: %s", reply.StatusCode, http.StatusText(reply.StatusCode), loginRemedy(reply))
	}
	var granted struct {
		Token string `json:"token"`
	}
	if json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&granted) != nil || granted.Token == "" {
		return nil, errors.New("the reply holds no token: check the login_endpoint")
	}
	return &session{header: "token=" + granted.Token, expires: now.Add(sessionLife)}, nil
}

// loginRemedy says what to do about a failed login. It leaves the body out, as that may repeat the proof.
func loginRemedy(reply *http.Response) string {
	target, err := reply.Location()
	switch code := reply.StatusCode; {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return "check the service account's uid and key, and this machine's clock"
	case code == http.StatusTooManyRequests || code >= http.StatusInternalServerError:
		return "the login service is down or busy: check the DC/OS masters"
	case code < http.StatusBadRequest && err == nil:
		return "it leads to " + origin(target) + target.EscapedPath() + ", and a login follows no redirect: correct the login_endpoint"
	case code == http.StatusBadRequest:
		return "check the service account's uid, and the scheme of its login_endpoint"
	default:
		return "check that the login_endpoint is like https://leader.mesos/acs/api/v1/auth/login"
	}
}
