package policy

import (
	"errors"
	"path"
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

// ClientCA admits only clients with a certificate from an authority. Its value names the authority's file.
//
// The handshake verifies a certificate, but against the authority of whichever server name the client gave. So HAProxy
// has a record, for each name, of that authority's [Version], and a connection keeps the one that it met. A service
// admits the versions in its table: see [Trust.Table]. Some releases resume a session under any name, and after
// its authority has gone, so a resumed session has the version of the last full handshake with its name and certificate.
// A record is read when the handshake ends, and may by then name another authority than it began with: see [EpochKey].
var ClientCA = &Policy{
	Name:   "client-ca",
	Label:  "PACER_{n}_CLIENT_CA",
	Effect: "admits only clients with a certificate from this authority",
	Stage:  StageClientCertificate,

	Restricts:        true,
	RefusesClients:   true,
	Covers:           "asks for a certificate from its neighbour's authority",
	SparesChallenges: true,

	Parse: func(text string, _ Port) (Setting, error) {
		file, err := ParseAuthority(text)
		return Setting{Value: file}, err
	},
	Includes: func(own, other Setting) bool { return own.Value == other.Value },
	Rules: Rules{
		Sections: `
backend pacer-client-certificates from pacer-base
    stick-table type binary len 20 size 256k expire 1d store gpt(2)`,
		Handshake: recordACL + `
    tcp-request connection set-var(sess.epoch) str(` + EpochKey + `),map({{records}},0)
    tcp-request session set-var(sess.asked_by) var(sess.record),field(1,|) if pacer_has_record
    tcp-request session set-var(sess.asked_by) str(` + string(unknownVersion) + `) if { var(sess.asked_by) -m found } !{ var(sess.record),field(4,|),sub(sess.epoch) -m int le 0 }
    tcp-request session track-sc1 ssl_c_der,sha2,hex,concat(,sess.server_name),sha1 table pacer-client-certificates if { var(sess.asked_by) -m found } { ssl_c_used } { ssl_c_verify 0 }
    tcp-request session set-var(sess.is_noted) bool(true) if { sc1_tracked } { var(sess.asked_by) -m str ` + string(unknownVersion) + ` } { sc_get_gpt(1,1) -m int gt 0 }
    acl pacer_goes_by_note ssl_fc_is_resumed
    acl pacer_goes_by_note var(sess.is_noted) -m found
    tcp-request session sc-set-gpt(0,1) var(sess.asked_by),field(1,.) if { sc1_tracked } !pacer_goes_by_note
    tcp-request session sc-set-gpt(1,1) var(sess.asked_by),field(2,.) if { sc1_tracked } !pacer_goes_by_note
    tcp-request session set-var-fmt(sess.verified_by) v%[var(sess.asked_by)]/ if { sc1_tracked } !pacer_goes_by_note
    tcp-request session set-var-fmt(sess.verified_by) v%[sc_get_gpt(0,1)].%[sc_get_gpt(1,1)]/ if { sc1_tracked } pacer_goes_by_note`,
		Admit: `
    acl pacer_has_trust {{lookUp "sess.verified_by"}},set-var(txn.trust) -m found
    acl pacer_notes_certificate ssl_c_sha1,hex,regsub(^,c),set-var(txn.fingerprint) -m len 0
    acl pacer_notes_certificate 'ssl_c_der,hex,{{trick "issuer-key"}},set-var(txn.issuer)' -m len 0
    acl pacer_notes_certificate var(sess.record),field(2,|),set-var(txn.named_host) -m len 0
    acl pacer_notes_certificate always_true
    acl pacer_has_issuer {{lookUp "txn.fingerprint"}} -m found
    acl pacer_has_issuer {{lookUp "txn.issuer"}} -m found
{{- if ne .RuleSet "http-request"}}
    {{.RuleSet}} set-var(txn.denied) bool(true) if ` + isRefused(`{ var(txn.binding) -m sub |tcp| }`, "") + `
{{- end}}`,
		Request: `
    http-request allow if ` + isRefused("", "{{answer}}"),
		// A browser that shares a connection among hosts opens another when it gets a 421. A connection from before a
		// change is closed, as no answer would make its client open another.
		Answer: recordACL + `
    acl pacer_is_from_before var(sess.record),field(1,|),strcmp(sess.asked_by) -m bool
    acl pacer_is_from_before var(sess.asked_by,none) -m str none
    http-request return status 421 if { ssl_fc } { var(txn.host_route) -m found } { req.fhdr(host),lower,regsub(:.*,),strcmp(sess.server_name) -m bool }
    http-request reject if { ssl_fc } pacer_has_record pacer_is_from_before
    http-request deny content-type text/plain string "A client certificate is needed.\n"`,
		Backend: `
    http-request set-header X-Forwarded-Client-Subject %[ssl_c_s_dn(,0,rfc2253)] if { var(txn.trust) -m found }
    http-request set-header X-Forwarded-Client-Cert %[ssl_c_der,base64] if { var(txn.trust) -m found }`,
	},
	Tricks: []regex.Trick{{
		Name:     "record-of-wildcard",
		Steps:    []regex.Step{{Pattern: `^[^.]+[.]`, Replacement: ClientCARecord + route.WildcardKey + "."}},
		Examples: map[string]string{"api.a.test": ClientCARecord + "~.a.test"},
	}, {
		// A certificate in hexadecimal becomes the member for the key that its last authority key identifier names.
		Name:     "issuer-key",
		Steps:    []regex.Step{{Pattern: `^.*0603551D23(?:0101FF)?04(?:81)?..30(?:81)?..80(.{2,130}).*`, Replacement: `k\1`}},
		Examples: map[string]string{"30100603551D23040630048002AB01FF": "k02AB01FF", "3010": "3010"},
	}},
	Answer: func(s Setting, r Request) Answer {
		if !r.IsTLS {
			return Answer{403, "a client certificate is needed, which takes HTTPS"}
		}
		return Answer{403, "HAProxy asks for a client certificate from " + s.Value + ", and passes on a request that has one"}
	},
	Examples: []Example{
		{Value: "partners.pem", Path: "/", Sends: []string{"X-Forwarded-Client-Subject: CN=partner"}, WantStatus: 403},
	},
}

// ClientCARecord begins the key of a server name's record. Its value has a [Version], a [HostMember], HAProxy's
// name for the authority and an epoch, joined by "|".
const ClientCARecord = "pacer/client-ca/"

// EpochKey names a number that grows whenever a host stops trusting an issuer, once its old lines are gone. The host's
// record gets that epoch. A connection that was accepted in an earlier one has met an unknown version. It is
// treated like a resumed session, if its name and certificate have had a full handshake.
const EpochKey = "pacer/client-ca-epoch"

// HostMember stands for a host or a wildcard in a service's table.
func HostMember(host string) string {
	return "h" + strings.Replace(host, route.AnyHost, route.WildcardKey, 1) + "/"
}

// recordACL holds if the connection's server name has a record now, and notes both.
const recordACL = `
    acl pacer_has_record ssl_fc_sni,lower,set-var(sess.server_name),regsub(^,` + ClientCARecord + `),map({{records}}),set-var(sess.record) -m found
    acl pacer_has_record 'var(sess.server_name),{{trick "record-of-wildcard"}}',map({{records}}),set-var(sess.record) -m found`

// isRefused returns a condition, with further terms in front of each of its alternatives and after it.
func isRefused(before, after string) string {
	isEarlier := "{ var(txn.trust) -m beg " + trustsSome + " }"
	alternatives := []string{
		"{{asked}} !pacer_has_trust",
		isEarlier + " pacer_notes_certificate !pacer_has_issuer",
		isEarlier + ` !{{member "txn.named_host"}}`,
	}
	for i, terms := range alternatives {
		alternatives[i] = strings.TrimSpace(before + " " + terms + " " + after)
	}
	return strings.Join(alternatives, " || ")
}

// ParseAuthority reads the name of a file of --ca-dir, or a whole path.
func ParseAuthority(text string) (string, error) {
	if text == "" || text[0] == '#' || route.CheckText(text) != nil {
		return "", errors.New("name one file of --ca-dir, such as partners.pem, with no space or quote in its name")
	}
	return path.Clean(text), nil
}
