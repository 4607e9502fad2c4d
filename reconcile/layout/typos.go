package layout

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
)

// The words that HAProxy 2.6 to 3.4 take in a backend.
var (
	backendKeywords = strings.Fields(`acl backlog balance be-unpublished bind-process capture clitcpka-cnt clitcpka-idle clitcpka-intvl
		compression cookie declare default-server default_backend description disabled dispatch dynamic-cookie-key email-alert enabled
		error-log-format errorfile errorfiles errorloc errorloc302 errorloc303 external-check filter filter-sequence force-be-switch
		force-persist fullconn guid hash-balance-factor hash-preserve-affinity hash-type http-after-response http-check http-error
		http-request http-response http-reuse http-send-name-header id ignore-persist load-server-state-from-file log log-format
		log-format-sd log-steps log-tag max-keep-alive-queue max-session-srv-conns maxconn mode option persist rate-limit redirect retries
		retry-on server server-state-file-name server-template source srvtcpka-cnt srvtcpka-idle srvtcpka-intvl stats stick stick-table
		tcp-check tcp-request tcp-response timeout transparent unique-id-format unique-id-header use-fcgi-app use-server use_backend`)
	// An action's name ends at its "(", and a counter's number is no part of it.
	actions = strings.Fields(`add-acl add-header add-headers-bin allow auth cache-store cache-use capture del-acl del-header del-headers-bin
		del-map deny disable-l7-retry do-log do-resolve early-hint normalize-uri ot-group pause redirect reject replace-header replace-path
		replace-pathq replace-uri replace-value return sc-add-gpc sc-inc-gpc sc-set-gpt send-spoe-group set-bandwidth-limit set-bc-mark
		set-bc-tos set-dst set-dst-port set-fc-mark set-fc-tos set-header set-headers-bin set-log-level set-map set-mark set-method set-nice
		set-path set-pathq set-priority-class set-priority-offset set-query set-retries set-src set-src-port set-status set-timeout set-tos
		set-uri set-var set-var-fmt silent-drop strict-mode tarpit track-sc unset-var use-service wait-for-body wait-for-handshake`)
	// secondWords has those that can follow some keywords.
	secondWords = map[string][]string{
		"http-request": actions, "http-response": actions, "http-after-response": actions,
		"balance":     strings.Fields("first hash hdr leastconn log-hash random rdp-cookie roundrobin source static-rr sticky uri url_param"),
		"http-check":  strings.Fields("comment connect disable-on-404 expect send send-state set-var set-var-fmt unset-var"),
		"http-reuse":  strings.Fields("aggressive always never safe"),
		"mode":        strings.Fields("http log spop tcp"),
		"tcp-request": strings.Fields("content inspect-delay"),
		"timeout":     strings.Fields("check client client-fin client-hs connect http-keep-alive http-request queue server server-fin tarpit tunnel"),
		"option": strings.Fields(`abortonclose accept-invalid-http-request accept-invalid-http-response accept-unsafe-violations-in-http-request
			accept-unsafe-violations-in-http-response allbackups checkcache clitcpka contstats disable-h2-upgrade dontlog-normal dontlognull
			external-check forwarded forwardfor h1-case-adjust-bogus-client h1-case-adjust-bogus-server http-buffer-request
			http-drop-request-trailers http-drop-response-trailers http-ignore-probes http-keep-alive http-no-delay http-pretend-keepalive
			http-restrict-req-hdr-names http-server-close http-use-proxy-header httpchk httpclose httplog httpslog idle-close-on-response
			independent-streams ldap-check log-health-checks log-separate-errors logasap mysql-check nolinger originalto persist pgsql-check
			prefer-last-server redis-check redispatch smtpchk socket-stats splice-auto splice-request splice-response spop-check srvtcpka
			ssl-hello-chk tcp-check tcp-smart-accept tcp-smart-connect tcpka tcplog transparent use-small-buffers`),
	}
)

// findTypo returns the first of the suspects with a slip that HAProxy is sure to refuse, and the slip. It knows
// the keywords, quotes, braces and the names of sections, but not the arguments.
func findTypo(files, suspects []*ownFile) (*ownFile, string) {
	r := proofreader{defined: map[string]bool{}, knowsAll: true}
	for _, f := range files {
		switch {
		case slices.Contains(suspects, f):
		case f.isDeclared() || f.name < backendsLink:
			r.knowsAll = r.knowsAll && f.err == nil
			_ = r.read(f.text)
		default:
			// HAProxy reads this file after the copies, so they cannot use its defaults.
			for _, backend := range parseBackends(f.text) {
				r.defined["backend "+backend.name] = true
			}
		}
	}
	for _, f := range suspects {
		if err := r.read(f.text); err != nil {
			return f, err.Error() + ": correct the file"
		}
	}
	return nil, ""
}

// proofreader follows a configuration from line to line.
type proofreader struct {
	// defined has the keyword and name of each section so far. Unless knowsAll is set, a file could not be read.
	defined  map[string]bool
	knowsAll bool
	// section is the keyword of the present one, and depth counts the open ".if" blocks.
	section string
	depth   int
}

// read returns the first slip in a file, and still notes all of its sections.
func (r *proofreader) read(text string) (first error) {
	r.section, r.depth = "", 0
	for i, line := range strings.Split(text, "\n") {
		if err := r.readLine(line); err != nil && first == nil {
			first = fmt.Errorf("line %d %w", i+1, err)
		}
	}
	if first == nil && r.depth != 0 {
		return errors.New(`its ".if" and ".endif" lines do not pair up`)
	}
	return first
}

func (r *proofreader) readLine(line string) error {
	words, hasOpenQuote := splitLine(line)
	switch {
	case hasOpenQuote:
		return errors.New("has a quote that is not closed")
	case len(words) == 0:
	case words[0] == ".if":
		r.depth++
	case words[0] == ".endif":
		r.depth--
	case slices.Contains(sectionKeywords, words[0]):
		return r.beginSection(words)
	case r.depth > 0 || strings.HasPrefix(words[0], "."): // HAProxy may skip it, or it may be for another release.
	case r.section == "":
		return errors.New(`comes before the first section, such as "backend NAME"`)
	case r.section == "backend":
		return checkBackendLine(words)
	}
	return nil
}

func (r *proofreader) beginSection(words []string) error {
	r.section = words[0]
	if len(words) == 1 && r.section == "backend" {
		return errors.New("has a backend with no name")
	} else if len(words) == 1 {
		return nil
	}
	id := strings.Replace(r.section, "listen", "backend", 1) + " " + words[1]
	isRepeat := r.defined[id]
	r.defined[id] = true
	switch {
	case r.section != "backend" || r.depth > 0:
	case isRepeat:
		return fmt.Errorf("defines the backend %.80q a second time", words[1])
	case strings.ContainsFunc(words[1], isForeignToName):
		return fmt.Errorf("names the backend %.80q, and a name may hold only letters, digits and any of \"-_.:\"", words[1])
	case len(words) == 2:
	case len(words) != 4 || words[2] != "from":
		return errors.New(`is not of the form "backend NAME from SECTION"`)
	case r.knowsAll && !r.defined["defaults "+words[3]]:
		return fmt.Errorf("names the unknown defaults section %.80q, which must be in a file that sorts before %s", words[3], backendsLink)
	}
	return nil
}

func isForeignToName(char rune) bool {
	return !app.IsAlphanumeric(char) && !strings.ContainsRune("-_.:${}", char)
}

func checkBackendLine(words []string) error {
	if len(words) > 1 && (words[0] == "no" || words[0] == "default") {
		words = words[1:]
	}
	if !isAmong(words[0], backendKeywords) {
		return fmt.Errorf("has the unknown keyword %.40q", words[0])
	}
	if choices := secondWords[words[0]]; choices != nil && len(words) > 1 && !isAmong(words[1], choices) {
		name, _, _ := strings.Cut(words[1], "(")
		return fmt.Errorf("has the unknown word %.40q after %q", name, words[0])
	}
	// A brace that does not stand alone is part of a word to HAProxy.
	at := slices.IndexFunc(words, func(word string) bool { return word == "if" || word == "unless" })
	open := 0
	for _, word := range words[max(at, 0):] {
		switch word {
		case "{", "!{":
			open++
		case "}":
			open--
		}
	}
	if at >= 0 && open != 0 && words[0] != "description" {
		return errors.New("has braces that do not pair up, or that lack a space on each side")
	}
	return nil
}

// isAmong gives a variable, and what Lua may have defined, the benefit of the doubt.
func isAmong(word string, choices []string) bool {
	name, _, _ := strings.Cut(word, "(")
	isKnown := slices.Contains(choices, name) || slices.Contains(choices, strings.TrimRight(name, "0123456789"))
	return isKnown || strings.Contains(word, "$") || strings.HasPrefix(word, "lua.")
}
