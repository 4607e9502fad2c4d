package admin

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const (
	maxBody = 1 << 20
	// maxEventBody is larger, as a deployment's event holds every app twice.
	maxEventBody = 64 << 20
)

// access says who may write.
type access string

const (
	byToken    access = "token"
	byLoopback access = "loopback"
	byNobody   access = "off"
)

func accessFor(token string, address net.Addr) access {
	switch bound, err := netip.ParseAddrPort(address.String()); {
	case token != "":
		return byToken
	case err == nil && bound.Addr().IsLoopback():
		return byLoopback
	default:
		return byNobody
	}
}

// isWrite leaves out Marathon's callback, which cannot carry a token and only prompts a read.
func isWrite(r *http.Request) bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && r.URL.Path != callbackPath
}

var sameOrigin = http.NewCrossOriginProtection()

// admit stands in front of every route, so that a new one cannot forget it.
func (s *server) admit(w http.ResponseWriter, r *http.Request) *refusal {
	limit := int64(maxBody)
	if r.URL.Path == callbackPath {
		limit = maxEventBody
	}
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	switch {
	case r.ContentLength > limit:
		return refuse(http.StatusRequestEntityTooLarge, "the request's body is over the limit of %d MiB", limit>>20)
	case sameOrigin.Check(r) != nil:
		return refuse(http.StatusForbidden, "a page from another site may not change anything here")
	case !isWrite(r):
		return nil
	case s.access == byNobody:
		return refuse(http.StatusForbidden, "writes are off, because pacer listens on more than loopback: start it with --admin-token")
	case s.access == byToken && !hasToken(r, s.Token):
		w.Header().Set("WWW-Authenticate", `Bearer realm="pacer"`)
		return refuse(http.StatusUnauthorized, `this needs pacer's --admin-token: send it as "Authorization: Bearer TOKEN"`)
	case s.access == byLoopback && !namesLoopback(r.Host):
		// A page whose own name has been pointed at 127.0.0.1 passes for the same origin.
		return refuse(http.StatusForbidden, "without --admin-token, a write must be addressed to localhost or a loopback address")
	}
	return nil
}

func namesLoopback(authority string) bool {
	host := (&url.URL{Host: authority}).Hostname()
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

// hasToken also takes it as a password, which a script written for Bamboo can put in its URL.
func hasToken(r *http.Request, token string) bool {
	_, given, _ := r.BasicAuth()
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(rest)
	}
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

type resync struct {
	Force bool `json:"force"`
	// HeldDigest, if set, is that of the status that showed what is to be released.
	HeldDigest string `json:"heldDigest,omitempty"`
}

func (s *server) serveResync(w http.ResponseWriter, r *http.Request) {
	request, refused := readResync(r)
	if refused != nil {
		refused.send(w)
		return
	}
	s.Log.Info().Str("client", r.RemoteAddr).Bool("force", request.Force).Msg("a resync was requested")
	if !request.Force {
		s.Reconciler.Resync()
	} else if err := s.Reconciler.Release(request.HeldDigest); err != nil {
		refuse(http.StatusConflict, "%v", err).send(w)
		return
	}
	sendJSON(w, http.StatusAccepted, request)
}

// readResync takes force from the query or from a JSON body.
func readResync(r *http.Request) (request resync, refused *refusal) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return request, refuse(http.StatusBadRequest, "reading the request: %v", err)
	}
	if request.Force, refused = boolean(r.URL.Query(), "force"); refused != nil || len(bytes.TrimSpace(body)) == 0 {
		return request, refused
	}
	if json.Unmarshal(body, &request) != nil {
		return request, refuse(http.StatusBadRequest, `the body must be empty, or JSON such as {"force": true}`)
	}
	return request, nil
}
