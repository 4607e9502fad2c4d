package policy

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Password asks for HTTP basic authentication. Its value is the challenge, and its table leads from each user to a
// hash. A script checks a login once, and HAProxy then knows it by a keyed digest. That covers the hash, so a
// changed hash ends the old password at once.
var Password = &Policy{
	Name:         "password",
	Label:        "HAPROXY_{n}_AUTH",
	Effect:       "asks for a password",
	SecondLabel:  "PACER_{n}_USERS",
	SecondEffect: "admits these users too",
	Stage:        StagePassword,
	Needs:        NeedsHTTP,

	IsSecret:       true,
	Restricts:      true,
	RefusesClients: true,
	Covers:         "asks for its neighbour's password",

	Parse: parseLogins,
	Includes: func(own, other Setting) bool {
		return !slices.ContainsFunc(own.Members, func(login string) bool {
			_, isShared := slices.BinarySearch(other.Members, login)
			return !isShared && !strings.HasSuffix(login, decoyDigest)
		})
	},
	// The script can wait for seconds, in which the service may change its backend or give up the password.
	Rules: Rules{
		Sections: `
global
    set-var proc.pacer_key uuid,base64`,
		Request: `
    acl pacer_has_challenge {{value}},set-var(txn.challenge) -m found
    acl pacer_has_user http_auth_user,hex,concat(/),set-var(txn.user) -m found
    acl pacer_has_hash {{lookUp "txn.user"}},set-var(txn.hash) -m found
    acl pacer_has_proof http_auth_pass,concat(|,txn.user),concat(|,txn.hash),hmac(sha256,proc.pacer_key),hex,set-var(txn.proof) -m found
    acl pacer_is_known var(txn.proof),concat(,txn.guesser),map(` + loginsFile + `),set-var(txn.login) -m found
    acl pacer_notes_guesser src,ipmask(32,64),concat(),set-var(txn.guesser) -m found
    http-request lua.pacer_check_login if {{asked}} pacer_has_challenge pacer_has_user pacer_has_hash pacer_has_proof pacer_notes_guesser !pacer_is_known
    http-request set-var(txn.backend) {{backend}} if { var(txn.has_waited) -m found }
    http-request allow if {{wasAsked}} !{ var(txn.login) -m str right } {{answer}}`,
		Answer: `
    http-request return status 503 default-errorfiles unless { var(txn.challenge) -m found }
    http-request return status 429 content-type text/plain string "Too many wrong passwords.\n" hdr Retry-After 60 if { var(txn.login) -m str guessing }
    http-request return status 503 content-type text/plain string "Too many passwords are being checked.\n" hdr Retry-After 10 if { var(txn.login) -m str busy }
    http-request return status 401 content-type text/plain string "A password is needed.\n" hdr WWW-Authenticate %[var(txn.challenge),ub64dec]`,
	},
	Requires: "feature(LUA) && feature(OPENSSL)",
	Files:    map[string]string{"pacer-password.lua": passwordScript, loginsFile: "# HAProxy fills this map in its memory, with the logins that it has checked.\n"},
	Answer: func(s Setting, r Request) Answer {
		switch {
		case s.Value == "":
			return Answer{503, "the app whose password applies is not served"}
		case r.IsInherited:
			return Answer{401, "HAProxy asks for the password of a neighbour, and passes on a request that has it"}
		default:
			return Answer{401, "HAProxy asks for a password, and passes on a request that has it"}
		}
	},
	Examples: []Example{
		{Value: "Staff \"only\":ops:" + exampleHash, Path: "/", WantStatus: 401, WantHeader: `WWW-Authenticate: Basic realm="Staff \"only\""`},
		{Value: "staff:ops:" + exampleHash, Path: "/", Sends: []string{"Authorization: Basic b3BzOm9wZW4="}, WantStatus: 200, WantPath: "/"},
		{Value: "staff:ops:" + exampleHash, Path: "/", Sends: []string{"Authorization: Basic b3BzOnNodXQ="}, WantStatus: 401},
		{Value: "staff:dev:" + exampleHash, Path: "/", Sends: []string{"Authorization: Basic b3BzOm9wZW4="}, WantStatus: 401},
		{Second: "dev:" + exampleHash + " || ops:" + exampleHash, Path: "/", Sends: []string{"Authorization: Basic b3BzOm9wZW4="}, WantStatus: 200, WantPath: "/"},
	},
}

//go:embed password.lua
var passwordScript string

const (
	loginsFile = "pacer-logins.map"
	// exampleHash is of the password "open".
	exampleHash = "$5$example$NTFR57qf4aoZszhCwWsgADfnHcgdoko1KqZ90ebk7O6"
	// decoyDigest ends a hash that no password has. Unknown users are checked against that, so that they take as
	// long as known ones.
	decoyDigest = "$-"

	maxName              = 256
	minRounds, maxRounds = 1000, 1_000_000
)

// errHash does not quote the text, which may be a password.
var errHash = errors.New(`has no hash that pacer can check, which is a whole $6$, $5$ or $1$ one of at most 1,000,000 rounds: make one with "openssl passwd -6"`)

// parseLogins returns errors that follow the label's name, and quote nothing of it.
func parseLogins(text string, port Port) (Setting, error) {
	realm, hashes := "", map[string]string{}
	if text != "" {
		if strings.Count(text, ":") != 2 {
			return Setting{}, errors.New(`is not realm:user:hash: write those with no other colon, and make the hash with "openssl passwd -6"`)
		}
		var login string
		realm, login, _ = strings.Cut(text, ":")
		if err := addLogin(hashes, login); err != nil {
			return Setting{}, err
		}
	}
	realm = cmp.Or(strings.TrimSpace(realm), "Restricted")
	if len(realm) > maxName || strings.ContainsFunc(realm, isControl) {
		return Setting{}, fmt.Errorf("has a realm of over %d bytes, or of several lines: shorten it", maxName)
	}
	logins, err := takeItems(port.Second, port)
	if err != nil {
		return Setting{}, InSecondLabel{err}
	}
	for i, login := range logins {
		if strings.HasPrefix(login, "#") { // As in a file of htpasswd.
			continue
		}
		if err := addLogin(hashes, login); err != nil {
			return Setting{}, InSecondLabel{fmt.Errorf("item %d %w", i+1, err)}
		}
	}
	if len(hashes) == 0 {
		return Setting{}, InSecondLabel{errors.New("names no user: give one with its hash, or remove the label")}
	}
	members := tableOf(hashes)
	_, first, _ := strings.Cut(members[0], " ")
	decoy := " " + first[:strings.LastIndexByte(first, '$')] + decoyDigest
	challenge := `Basic realm="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(realm) + `"`
	return Setting{Value: encode(challenge), Members: append([]string{decoy}, members...)}, nil
}

// addLogin reads "user:hash". Its error follows the name of what it has read.
func addLogin(hashes map[string]string, login string) error {
	user, hash, _ := strings.Cut(login, ":")
	user, hash = strings.TrimSpace(user), strings.TrimSpace(hash)
	key := fmt.Sprintf("%X/", user)
	switch {
	case user == "" || hash == "" || len(user) > maxName || strings.ContainsFunc(user, isControl):
		return fmt.Errorf("is not user:hash, with a user of at most %d bytes", maxName)
	case strings.Contains(hash, ":"):
		return errors.New(`has a second colon: separate users by "||" or a line break`)
	case !isCheckable(hash):
		return errHash
	case hashes[key] != "" && hashes[key] != hash:
		return errors.New("gives a user a second hash: remove one of the two")
	}
	hashes[key] = hash
	return nil
}

// hashFormats are as strict as the C library, which finds no password for any other spelling.
var hashFormats = []*regexp.Regexp{
	regexp.MustCompile(`^\$1\$()` + saltCharacter + `{0,8}\$[./0-9A-Za-z]{22}$`),
	regexp.MustCompile(`^\$5\$(?:rounds=([1-9][0-9]*)\$)?` + saltCharacter + `{0,16}\$[./0-9A-Za-z]{43}$`),
	regexp.MustCompile(`^\$6\$(?:rounds=([1-9][0-9]*)\$)?` + saltCharacter + `{0,16}\$[./0-9A-Za-z]{86}$`),
}

const saltCharacter = `[./0-9A-Za-z+_@%-]`

func isCheckable(hash string) bool {
	for _, format := range hashFormats {
		if parts := format.FindStringSubmatch(hash); parts != nil {
			rounds, _ := strconv.Atoi(cmp.Or(parts[1], "5000"))
			return minRounds <= rounds && rounds <= maxRounds
		}
	}
	return false
}
