package layout

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// siteLines are the operator's lines, sorted by where HAProxy takes them. One "defaults" section will
// not do: rules are not inherited through a second one, and TCP proxies refuse what is for HTTP.
type siteLines struct {
	// All go to every proxy, and HTTP to every HTTP backend.
	All, HTTP []string
	// format is the last line that sets the format of the request log.
	format string
	// hasLog is set if a line says where to log.
	hasLog bool
	// pages holds the statuses for which a line gives an error page.
	pages map[int]bool
	// NamesService is set if a log or a line may read the variable that holds the service.
	NamesService bool
}

var (
	commonKeywords = strings.Fields(`timeout retries maxconn backlog fullconn rate-limit option log log-tag log-format-sd log-steps
		error-log-format unique-id-format unique-id-header http-reuse compression max-keep-alive-queue http-send-name-header
		clitcpka-cnt clitcpka-idle clitcpka-intvl srvtcpka-cnt srvtcpka-idle srvtcpka-intvl`)
	pageKeywords = strings.Fields("errorfile errorfiles errorloc errorloc302 errorloc303 http-error")
	httpKeywords = strings.Fields("retry-on acl http-request http-response http-after-response")
	httpOptions  = strings.Fields("forwardfor forwarded originalto http-buffer-request http-pretend-keepalive http-no-delay prefer-last-server")
	// checkOption matches the options that would change how tasks are checked.
	checkOption = regexp.MustCompile(`(chk|-check)$`)
	// httpLogField matches the fields that HAProxy 2.6 refuses in the log format of a TCP frontend.
	httpLogField = regexp.MustCompile(`%(\{[^}]*\})?(CC|CS|Ta|Ti|TR|Tr|Tq|HM|HP|HPO|HQ|HU|HV|r|tr|trg|trl)\b|\$\{?HAPROXY_HTTP`)
)

func parseSiteLines(text string) (site siteLines, err error) {
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		if err := site.add(strings.TrimSpace(line)); err != nil {
			return site, fmt.Errorf("--defaults, line %d: %w", i+1, err)
		}
	}
	return site, nil
}

func (s *siteLines) add(line string) error {
	code, _, _ := strings.Cut(line, "#")
	words := strings.Fields(code)
	if len(words) == 0 {
		return nil
	}
	if at := strings.IndexFunc(line, func(char rune) bool { return unicode.IsControl(char) && char != '\t' }); at >= 0 {
		return fmt.Errorf("there is a control character in %.60q: save the file as plain text", line)
	}
	if strings.ContainsFunc(code, func(char rune) bool { return char > unicode.MaxASCII && unicode.IsSpace(char) }) {
		return fmt.Errorf("%.60q has a space that HAProxy does not take for one, such as a no-break space: type it again", line)
	}
	isNegated := words[0] == "no" && len(words) > 1
	if isNegated {
		words = words[1:]
	}
	keyword, option := words[0], ""
	if keyword == "option" && len(words) > 1 {
		option = words[1]
	}
	switch {
	case keyword == "defaults" || keyword == "mode": // A pasted section has these, and each proxy has its own mode.
	case len(words) == 2 && (option == "httplog" || option == "tcplog"): // pacer's formats are these, with the service.
	case keyword == "log-format" || option == "httplog" || option == "httpslog" || option == "tcplog":
		s.format = line
	case checkOption.MatchString(option):
		return fmt.Errorf("\"option %s\" would change every app's health check: remove the line, or declare a backend for the app that needs it", option)
	case (option == "transparent" || option == "http_proxy") && !isNegated:
		return fmt.Errorf("\"option %s\" would send clients to the address that they ask for, and not to an app's tasks: remove the line", option)
	case slices.Contains(httpKeywords, keyword) || slices.Contains(httpOptions, option):
		s.HTTP = append(s.HTTP, line)
	case slices.Contains(pageKeywords, keyword):
		s.All = append(s.All, line)
		s.notePages(words)
	case slices.Contains(commonKeywords, keyword):
		s.All, s.hasLog = append(s.All, line), s.hasLog || keyword == "log" && !isNegated
	default:
		return fmt.Errorf("%.40q is not a setting for all of pacer's proxies, as timeout, retries, retry-on, option, errorfile, log-format and http-response are: "+
			"remove the line, or put it in a section of your own in another *.cfg file", keyword)
	}
	return nil
}

// notePages takes the words of a line that gives error pages. An "errorfiles" with no status may give any.
func (s *siteLines) notePages(words []string) {
	for status := http.StatusOK; status <= http.StatusGatewayTimeout; status++ {
		if words[0] == "errorfiles" && len(words) == 2 || slices.Contains(words, strconv.Itoa(status)) {
			lazy.Set(&s.pages, status, true)
		}
	}
}

// HasPages reports whether a line gives an error page.
func (s siteLines) HasPages() bool { return len(s.pages) > 0 }

// These are HAProxy's own formats, with the service in place of the backend, which may be a spare.
const (
	httpLogFormat = `log-format "%ci:%cp [%tr] %ft %[var(txn.service)]/%s %TR/%Tw/%Tc/%Tr/%Ta %ST %B %CC %CS %tsc %ac/%fc/%bc/%sc/%rc %sq/%bq %hr %hs %{+Q}r"`
	tcpLogFields  = `%ci:%cp [%t] %ft %[var(txn.service)]/%s %Tw/%Tc/%Tt %B %ts %ac/%fc/%bc/%sc/%rc %sq/%bq`
	tcpLogFormat  = `log-format "` + tcpLogFields + `"`
	// A service port's frontend is a TCP one, even for HTTP.
	portLogFormat = `log-format "` + tcpLogFields + ` %ST %[capture.req.method] %[capture.req.uri]"`
)

// logFormat returns the lines for a frontend of a kind: "http", "tcp" or "port". Each begins with a line break.
func (s siteLines) logFormat(kind string) string {
	own := "\n    " + map[string]string{"http": httpLogFormat, "tcp": tcpLogFormat, "port": portLogFormat}[kind]
	switch {
	case !s.hasLog:
		return ""
	case s.format == "" || kind != "http" && strings.HasPrefix(s.format, "option"):
		return own
	case kind != "http" && httpLogField.MatchString(s.format):
		return "\n.if version_atleast(3.0)\n    " + s.format + "\n.else" + own + "\n.endif"
	default:
		return "\n    " + s.format
	}
}
