package marathontest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"strings"
	"sync"

	"github.com/golang-jwt/jwt/v5"
)

const (
	loginPath = "/acs/api/v1/auth/login"
	accountID = "load-balancer"
)

// account holds the DC/OS side of authentication.
type account struct {
	key *rsa.PrivateKey
	// tokens holds the valid ones as keys.
	tokens sync.Map
}

func (a *account) init(options Options) {
	if options.Token != "" {
		a.tokens.Store(options.Token, true)
	}
	if options.ServiceAccount {
		var err error
		if a.key, err = rsa.GenerateKey(rand.Reader, 2048); err != nil {
			panic("marathontest: " + err.Error())
		}
	}
}

// ServiceAccount returns the JSON secret of a server that has [Options.ServiceAccount].
func (s *Server) ServiceAccount() []byte {
	key := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(s.account.key)})
	return encode(object{"uid": accountID, "scheme": "RS256", "private_key": string(key), "login_endpoint": s.nodes[0].server.URL + loginPath})
}

// SetTokens ends every session, and makes these the only valid tokens.
func (s *Server) SetTokens(tokens ...string) {
	s.account.tokens.Clear()
	for _, token := range tokens {
		s.account.tokens.Store(token, true)
	}
}

func (s *Server) authorized(r *http.Request) bool {
	o := s.options
	if user, password, ok := r.BasicAuth(); ok && o.User != "" {
		return user == o.User && password == o.Password
	}
	token, isToken := strings.CutPrefix(r.Header.Get("Authorization"), "token=")
	_, valid := s.account.tokens.Load(token)
	return isToken && valid || o.User == "" && o.Token == "" && !o.ServiceAccount
}

func (s *Server) serveLogin(w http.ResponseWriter, r *http.Request) {
	defer s.track(&s.stats.Logins)()
	var login struct{ UID, Token string }
	claims := jwt.MapClaims{}
	err := json.NewDecoder(r.Body).Decode(&login)
	if err == nil {
		_, err = jwt.ParseWithClaims(login.Token, claims, func(*jwt.Token) (any, error) { return &s.account.key.PublicKey, nil },
			jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired())
	}
	if err != nil || login.UID != accountID || claims["uid"] != accountID {
		message(w, http.StatusUnauthorized, "Invalid authentication credentials")
		return
	}
	token := rand.Text()
	s.account.tokens.Store(token, true)
	reply(w, http.StatusOK, encode(object{"token": token}))
}
