package dataplane

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// release is a release of the API. One that does not state its version is taken for the oldest.
type release struct {
	// prefix is "/v2" or "/v3", and empty until detected.
	prefix string
	haproxy.Version
}

func detect(ctx context.Context, c *client) (release, error) {
	for _, prefix := range []string{"/v3", "/v2"} {
		var info struct{ API *struct{ Version string } }
		err := c.get(ctx, endpoint(prefix+"/info"), &info)
		switch {
		case refused(err, http.StatusNotFound):
		case err != nil:
			return release{}, err
		case info.API != nil:
			return release{prefix, haproxy.ParseVersion(info.API.Version)}, nil
		}
	}
	return release{}, c.unavailable("neither /v3/info nor /v2/info describes one: check the address")
}

func (r release) isV2() bool { return r.prefix == "/v2" }

// passesAllOptions is false for the releases that give HAProxy only one of a new server's options.
func (r release) passesAllOptions() bool {
	return r.AtLeast(3, 1, 14) || r.AtLeast(3, 0, 18) && !r.AtLeast(3, 1)
}

func (r release) hasWeights() bool      { return r.AtLeast(3, 3, 1) }
func (r release) hasCertificates() bool { return r.AtLeast(3, 2) }

// admitsMissingBackends is false for the releases that list such a backend as empty, or fail.
func (r release) admitsMissingBackends() bool { return r.AtLeast(3, 2) }

// endpoint is an escaped path and query. Those below are all that this package calls.
type endpoint string

func (r release) stats() endpoint {
	return endpoint(r.prefix + "/services/haproxy/stats/native")
}

func (r release) runtime(rest string) endpoint {
	return endpoint(r.prefix + "/services/haproxy/runtime/" + rest)
}

func (r release) info() endpoint { return r.runtime("info") }
func (r release) maps() endpoint { return r.runtime("maps?include_unmanaged=true") }

// servers is the servers of a backend or, with a name, one of them.
func (r release) servers(backend, name string) endpoint {
	if r.isV2() {
		return r.runtime("servers" + segment(name) + "?backend=" + url.QueryEscape(backend))
	}
	return r.runtime("backends" + segment(backend) + "/servers" + segment(name))
}

// entries is the entries of a map or, with a key, one of them.
func (r release) entries(handle, key string) endpoint {
	if r.isV2() {
		return r.runtime("maps_entries" + segment(key) + "?map=" + url.QueryEscape(handle))
	}
	return r.runtime("maps" + segment(handle) + "/entries" + segment(key))
}

func (r release) certificates(name string) endpoint { return r.runtime("ssl_certs" + segment(name)) }

func (r release) authorities(name string) endpoint { return r.runtime("ssl_ca_files" + segment(name)) }

func (r release) listEntries(list string) endpoint {
	return r.runtime("ssl_crt_lists/entries?name=" + url.QueryEscape(list))
}

func (r release) listEntry(list, name string, line int64) endpoint {
	return r.listEntries(list) + endpoint("&cert_file="+url.QueryEscape(name)+"&line_number="+strconv.FormatInt(line, 10))
}

func segment(name string) string {
	if name == "" {
		return ""
	}
	return "/" + url.PathEscape(name)
}
