package dataplaneapi

import (
	"fmt"
	"net/http"
	"strings"
)

// Releases returns one release for each of the API's three generations.
func Releases() []string { return []string{"2.9.27", "3.2.15", "3.4.2"} }

// release is how one release behaves.
type release struct {
	tag, prefix    string
	echoesPassword bool
	// checksParameters refuses a map's id, and a key with "*", with the status badParameter.
	checksParameters bool
	badParameter     int
	// oneAttribute gives HAProxy only the first of a new server's options.
	oneAttribute bool
	weights      bool
	certificates bool
	// notFound is the status for a missing backend or server, in the handlers that got it wrong.
	notFound int
}

func parseRelease(text string) (release, error) {
	var major, minor, patch int
	if _, err := fmt.Sscanf(text, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return release{}, fmt.Errorf("%q is not a release like 3.4.2: %w", text, err)
	}
	n := major*10000 + minor*100 + patch
	within := func(first, last int) bool { return first <= n && n <= last }
	r := release{
		tag:              "v" + text,
		prefix:           fmt.Sprintf("/v%d", major),
		echoesPassword:   n < 30100,
		checksParameters: within(20923, 20999) || within(30019, 30099) || within(30211, 30299) || n >= 30303,
		badParameter:     http.StatusUnprocessableEntity,
		oneAttribute:     n < 30018 || within(30100, 30113),
		weights:          n >= 30301,
		certificates:     n >= 30200,
		notFound:         http.StatusNotFound,
	}
	if n >= 30306 {
		r.badParameter = http.StatusBadRequest
	}
	if n < 30200 {
		r.notFound = http.StatusInternalServerError
	}
	return r, nil
}

func (r release) isV2() bool { return r.prefix == "/v2" }

func (s *Server) route() {
	const runtime = "/services/haproxy/runtime"
	servers, entries := runtime+"/backends/{parent_name}/servers", runtime+"/maps/{parent_name}/entries"
	if s.release.isV2() {
		servers, entries = runtime+"/servers", runtime+"/maps_entries"
	}
	s.handle(http.MethodGet, "/info", (*call).apiInfo)
	s.handle(http.MethodGet, runtime+"/info", (*call).processInfo)
	s.handle(http.MethodGet, "/services/haproxy/stats/native", (*call).stats)

	s.handle(http.MethodGet, servers, (*call).listServers)
	s.handle(http.MethodPost, servers, withBody((*call).addServer))
	s.handle(http.MethodGet, servers+"/{name}", (*call).getServer)
	s.handle(http.MethodPut, servers+"/{name}", withBody((*call).changeServer))
	s.handle(http.MethodDelete, servers+"/{name}", (*call).deleteServer)

	s.handle(http.MethodGet, runtime+"/maps", (*call).listMaps)
	s.handle(http.MethodGet, entries, (*call).listEntries)
	s.handle(http.MethodPost, entries, withBody((*call).addEntry))
	s.handle(http.MethodGet, entries+"/{id}", (*call).getEntry)
	s.handle(http.MethodPut, entries+"/{id}", withBody((*call).setEntry))
	s.handle(http.MethodDelete, entries+"/{id}", (*call).deleteEntry)

	if s.release.certificates {
		s.handle(http.MethodPost, runtime+"/ssl_certs", (*call).uploadCertificate)
		s.handle(http.MethodPut, runtime+"/ssl_certs/{name}", (*call).uploadCertificate)
		s.handle(http.MethodDelete, runtime+"/ssl_certs/{name}", (*call).deleteCertificate)
		s.handle(http.MethodGet, runtime+"/ssl_ca_files", (*call).listAuthorities)
		s.handle(http.MethodPost, runtime+"/ssl_ca_files", (*call).uploadAuthority)
		s.handle(http.MethodPut, runtime+"/ssl_ca_files/{name}", (*call).uploadAuthority)
		s.handle(http.MethodDelete, runtime+"/ssl_ca_files/{name}", (*call).deleteAuthority)
		s.handle(http.MethodGet, runtime+"/ssl_crt_lists/entries", (*call).listCertificates)
		s.handle(http.MethodPost, runtime+"/ssl_crt_lists/entries", withBody((*call).attachCertificate))
		s.handle(http.MethodDelete, runtime+"/ssl_crt_lists/entries", (*call).detachCertificate)
	}
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, s.release.prefix+"/") {
			s.violate(r, "is not an operation that the stand-in has for this release")
		}
		failure(http.StatusNotFound, "path %s was not found", r.URL.Path).write(w)
	})
}
