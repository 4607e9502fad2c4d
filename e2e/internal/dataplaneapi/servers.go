package dataplaneapi

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

type server struct {
	ID               string `json:"id,omitempty"`
	Name             string `json:"name,omitempty"`
	Address          string `json:"address,omitempty"`
	Port             int    `json:"port,omitempty"`
	AdminState       string `json:"admin_state,omitempty"`
	OperationalState string `json:"operational_state,omitempty"`
	Weight           *int   `json:"weight,omitempty"`
}

func (c *call) backend() string { return c.parameter("parent_name", "backend") }

func (c *call) serverPath() string { return c.backend() + "/" + c.parameter("name") }

// readServers returns nil for a missing backend and for a dead HAProxy alike.
func (c *call) readServers() []server {
	text, err := c.ask("show servers state", c.backend())
	if err != nil {
		return nil
	}
	servers := []server{}
	for _, fields := range records(text, " ") {
		s := server{ID: fields["srv_id"], Name: fields["srv_name"], Address: fields["srv_addr"], AdminState: "ready"}
		s.Port, _ = strconv.Atoi(fields["srv_port"])
		s.OperationalState = map[string]string{"0": "down", "1": "up", "2": "up", "3": "stopping"}[fields["srv_op_state"]]
		// The flags are decimal. Reading them as hexadecimal is the API's mistake.
		if flags, _ := strconv.ParseUint(fields["srv_admin_state"], 16, 64); flags&0x23 != 0 {
			s.AdminState = "maint"
		} else if flags&0x18 != 0 {
			s.AdminState = "drain"
		}
		if weight, err := strconv.Atoi(fields["srv_uweight"]); err == nil && c.server.release.weights {
			s.Weight = &weight
		}
		servers = append(servers, s)
	}
	return servers
}

func (c *call) readServer() (server, bool) {
	servers := c.readServers()
	i := slices.IndexFunc(servers, func(s server) bool { return s.Name == c.parameter("name") })
	if i < 0 {
		return server{}, false
	}
	return servers[i], true
}

func (c *call) listServers() reply {
	switch servers := c.readServers(); {
	case servers != nil:
		return reply{http.StatusOK, servers}
	case c.server.release.isV2():
		return reply{http.StatusOK, []server{}}
	default:
		return failure(c.server.release.notFound, "no data for %s: not found", c.backend())
	}
}

func (c *call) getServer() reply {
	if s, exists := c.readServer(); exists {
		return reply{http.StatusOK, s}
	}
	return failure(http.StatusNotFound, "no data for %s: not found", c.serverPath())
}

// attribute is a field of a new server, and HAProxy's keyword for it.
type attribute struct{ field, keyword string }

// attributes is in the API's order. Where only one is sent, none after downinter ever is.
var attributes = []attribute{
	{"alpn", "alpn"}, {"ssl_cafile", "ca-file"}, {"check", "check"}, {"check_alpn", "check-alpn"}, {"health_check_port", "port"},
	{"check-sni", "check-sni"}, {"check-ssl", "check-ssl"}, {"maintenance", "disabled"}, {"downinter", "downinter"},
	{"fall", "fall"}, {"id", "id"}, {"inter", "inter"}, {"maxconn", "maxconn"}, {"proto", "proto"}, {"rise", "rise"},
	{"send-proxy", "send-proxy"}, {"send-proxy-v2", "send-proxy-v2"}, {"slowstart", "slowstart"}, {"sni", "sni"},
	{"ssl", "ssl"}, {"verify", "verify"}, {"verifyhost", "verifyhost"}, {"weight", "weight"}, {"ws", "ws"},
}

func (c *call) addServer(body object) reply {
	if body["name"] == nil {
		return failure(http.StatusBadRequest, "the new server must have a name")
	}
	var options []string
	for _, a := range attributes {
		switch value := body[a.field].(type) {
		case float64:
			options = append(options, fmt.Sprintf("%s %.0f", a.keyword, value))
		case string:
			if value == "enabled" {
				options = append(options, a.keyword)
			} else if value != "disabled" {
				options = append(options, a.keyword+" "+value)
			}
		}
		if c.server.release.oneAttribute && a.field == "downinter" {
			options = append(options, "enabled")[:1]
			break
		}
	}
	err := c.change("add server", fmt.Sprintf("%s/%s %s:%.0f", c.backend(), body["name"], body["address"], body["port"]), strings.Join(options, " "))
	switch {
	case err == nil:
		return reply{http.StatusCreated, body}
	case strings.Contains(err.Error(), "No such backend"):
		return failure(http.StatusNotFound, "%v", err)
	case strings.Contains(err.Error(), "Already exists"):
		return failure(http.StatusConflict, "%v", err)
	default:
		return failure(http.StatusInternalServerError, "%v", err)
	}
}

// changeServer sends only what it believes to differ.
func (c *call) changeServer(want server) reply {
	now, exists := c.readServer()
	if !exists {
		return failure(c.server.release.notFound, "no data for %s: not found", c.serverPath())
	}
	var changes []string
	if want.OperationalState != "" && want.OperationalState != now.OperationalState {
		changes = append(changes, "health "+want.OperationalState)
	}
	if want.AdminState != "" && want.AdminState != now.AdminState {
		changes = append(changes, "state "+want.AdminState)
	}
	if want.Weight != nil && now.Weight != nil && *want.Weight != *now.Weight {
		changes = append(changes, "weight "+strconv.Itoa(*want.Weight))
	}
	for _, change := range changes {
		if err := c.change("set server", c.serverPath(), change); err != nil {
			return failure(http.StatusInternalServerError, "%v", err)
		}
	}
	return c.getServer()
}

func (c *call) deleteServer() reply {
	now, exists := c.readServer()
	if !exists {
		return failure(http.StatusNotFound, "no data for %s: not found", c.serverPath())
	}
	var err error
	if now.AdminState != "maint" {
		err = c.change("disable server", c.serverPath())
	}
	if err == nil {
		err = c.change("del server", c.serverPath())
	}
	return outcome(err, http.StatusNoContent, http.StatusInternalServerError)
}

func outcome(err error, success, otherwise int) reply {
	if err != nil {
		return failure(otherwise, "%v", err)
	}
	return reply{status: success}
}
