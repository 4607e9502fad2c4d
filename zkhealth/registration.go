package zkhealth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
)

// endpointOf returns host:port in the spelling that a [roster] has.
func endpointOf(host, port string) (string, bool) {
	return hostPort(net.JoinHostPort(strings.Trim(host, " []."), port))
}

// noWeight is the weight of a registration that names none.
const noWeight = -1

// roster is who is registered at a path.
type roster struct {
	weights map[string]int
	// ignored describes the first node that could not be counted, if there is one.
	ignored string
}

func newRoster(nodes []Node) roster {
	// An endpoint appears twice while its owner's old session lingers. The later word stands.
	nodes = slices.SortedStableFunc(slices.Values(nodes), func(a, b Node) int { return cmp.Compare(a.modified, b.modified) })
	r := roster{weights: make(map[string]int, len(nodes))}
	for _, node := range nodes {
		// Finagle keeps its own vector_ nodes among the members, and a node without data is a folder.
		if len(node.Data) == 0 || strings.HasPrefix(node.Name, "vector_") {
			continue
		}
		endpoints, weight, err := parseRegistration(node.Data)
		if err == nil && !node.Ephemeral {
			err = errors.New("it is persistent, so it does not show that a task is running")
		}
		if err != nil {
			r.ignored = cmp.Or(r.ignored, fmt.Sprintf("node %.80q is ignored because %v", node.Name, err))
			continue
		}
		for _, endpoint := range endpoints {
			r.weights[endpoint] = weight
		}
	}
	return r
}

func (r roster) lacksSomeOf(earlier roster) bool {
	for endpoint := range earlier.weights {
		if _, exists := r.weights[endpoint]; !exists {
			return true
		}
	}
	return false
}

// find looks a task up by its address, then by its agent's name.
func (r roster) find(task app.Task) (weight int, found bool) {
	port := strconv.Itoa(int(task.Addr.Port()))
	if weight, found = r.weights[task.Addr.String()]; found {
		return weight, true
	}
	name, _ := endpointOf(task.Host, port)
	weight, found = r.weights[name]
	return weight, found
}

// location is a host and a port, which some writers give as a string.
type location struct {
	Host string      `json:"host"`
	Port json.Number `json:"port"`
}

// registration has the fields of all three formats, which do not conflict.
type registration struct {
	// Nerve
	location
	Weight json.Number `json:"weight"`

	// Serversets
	ServiceEndpoint     *location           `json:"serviceEndpoint"`
	AdditionalEndpoints map[string]location `json:"additionalEndpoints"`
	Status              string              `json:"status"`

	// Curator, which shares Nerve's port
	Address string          `json:"address"`
	SSLPort json.Number     `json:"sslPort"`
	Enabled *bool           `json:"enabled"`
	Payload json.RawMessage `json:"payload"`
}

// parseRegistration returns no endpoints, and no error, for an instance that says it is not ready.
func parseRegistration(data []byte) (endpoints []string, weight int, err error) {
	var r registration
	if json.Unmarshal([]byte(trim(string(data))), &r) != nil {
		return nil, 0, errors.New("it is not the JSON of a serverset, Nerve or Curator")
	}
	locations, ready := r.locations()
	for _, l := range locations {
		if endpoint, ok := endpointOf(l.Host, l.Port.String()); ok {
			endpoints = append(endpoints, endpoint)
		}
	}
	switch {
	case len(endpoints) == 0:
		return nil, 0, errors.New("it names no host and port")
	case !ready:
		return nil, 0, nil
	case r.Weight == "":
		return endpoints, noWeight, nil
	}
	number, err := r.Weight.Float64()
	if err != nil || number < 0 {
		return nil, 0, errors.New("its weight is not a number of zero or more")
	}
	return endpoints, int(min(math.Ceil(number), app.MaxWeight)), nil
}

func (r registration) locations() (locations []location, ready bool) {
	switch {
	case r.ServiceEndpoint != nil:
		locations = slices.AppendSeq([]location{*r.ServiceEndpoint}, maps.Values(r.AdditionalEndpoints))
		return locations, strings.EqualFold(r.Status, "ALIVE")
	case r.Address != "":
		var spring struct {
			Metadata struct {
				Status string `json:"instance_status"`
			} `json:"metadata"`
		}
		_ = json.Unmarshal(r.Payload, &spring) // A payload of another shape is its owner's business.
		ready = (r.Enabled == nil || *r.Enabled) && strings.EqualFold(cmp.Or(spring.Metadata.Status, "UP"), "UP")
		return []location{{r.Address, r.Port}, {r.Address, r.SSLPort}}, ready
	default:
		return []location{r.location}, true
	}
}
