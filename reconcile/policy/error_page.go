package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ErrorPage is the body of HAProxy's own 5xx answers for a service. A task's own pass as they are.
var ErrorPage = &Policy{
	Name:   "error-page",
	Label:  "PACER_{n}_ERROR_PAGE",
	Effect: "replaces the page of HAProxy's own 5xx answers",
	Stage:  StageMaintenance,
	Needs:  NeedsHTTP,

	Parse: func(text string, _ Port) (Setting, error) {
		// Before 3.2, HAProxy would write a line break as "%0A".
		page := strings.NewReplacer("\r\n", " ", "\r", " ", "\n", " ").Replace(text)
		switch {
		case len(page) > maxPage:
			return Setting{}, fmt.Errorf("shorten it to %d bytes, and link to any images and styles", maxPage)
		case isAddress.MatchString(page):
			return Setting{}, errors.New("write the page's HTML itself, and not where it is")
		case strings.ContainsFunc(page, isControl):
			return Setting{}, errors.New("take the control characters out of it")
		}
		return Setting{Value: encode(page)}, nil
	},
	// An "http-error" costs nothing until there is an error. But it cannot fall back on a file of the operator's,
	// so with one of those, the app's page is for the errors that a rule can foresee.
	Rules: Rules{
		Request: `
{{- if index .HasSitePage 503}}
    http-request allow if {{asked}} { var(txn.binding) -m sub |` + string(Maintenance.Name) + `| } {{answer}}
    # Before 2.8, a process that is stopping counts none of its servers.
    http-request allow if {{asked}} { var(txn.backend),nbsrv eq 0 } !{ stopping } {{answer}}
{{- end}}`,
		Answer: `
    http-request return status 503 ` + pageHeaders + ` lf-string %[{{value}},ub64dec]`,
		Response: errorRule(500, "Internal Server Error", "An internal server error occurred.") +
			errorRule(502, "Bad Gateway", "The server returned an invalid or incomplete response.") +
			errorRule(503, "Service Unavailable", "No server is available to handle this request.") +
			errorRule(504, "Gateway Time-out", "The server didn't respond in time."),
	},
	Examples: []Example{
		{Value: "<p>Back at\r\n12:00, 100%[src] sûr</p>", Template: "timeout server 100ms", Path: "/", IsSilent: true,
			WantStatus: 504, WantPath: "/", WantBody: "<p>Back at 12:00, 100%[src] sûr</p>"},
	},
}

const (
	maxPage     = 8000
	pageHeaders = `content-type "text/html; charset=utf-8" hdr Cache-Control no-cache`
)

var isAddress = regexp.MustCompile(`^(https?://|/)[^\s<]*$`)

// errorRule takes the words of HAProxy's stock page, which every other service gets.
func errorRule(status int, title, cause string) string {
	stock := encode(fmt.Sprintf("<html><body><h1>%d %s</h1> %s</body></html>", status, title, cause))
	return fmt.Sprintf(`
{{- if not (index .HasSitePage %[1]d)}}
    http-error status %[1]d %[2]s lf-string %%[{{valueOr %[3]q}},ub64dec]
{{- end}}`, status, pageHeaders, stock)
}
