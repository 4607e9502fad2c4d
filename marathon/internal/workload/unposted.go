package workload

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	json "github.com/go-json-experiment/json/v1"
)

// DecodeUnposted reads a definition of an app, a pod, a group or a list of those, as Marathon would store it.
func DecodeUnposted(r io.Reader) (*Posting, error) {
	data, err := readFile(r, MaxEntry)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxEntry {
		return nil, fmt.Errorf("it is over the limit of %d MiB: split it into several files", MaxEntry>>20)
	}
	if syntax, isBad := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(present))); isBad {
		return nil, explainSyntax(data, syntax)
	}
	p := &Posting{Unquoted: map[string][]string{}, StandIns: map[uint16]int{}}
	if err := p.add(data, "/", 0); err != nil {
		return nil, err
	}
	return p, p.assignServicePorts(data)
}

// explainSyntax counts lines and columns from 1, and columns in characters, as editors do.
func explainSyntax(data []byte, syntax *json.SyntaxError) error {
	_, size := utf8.DecodeLastRune(data[:syntax.Offset])
	at := int(syntax.Offset) - size
	if strings.Contains(syntax.Error(), "unexpected end") {
		at = len(bytes.TrimRight(data, " \t\r\n"))
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data[:at])), "\n")
	why := syntax.Error()
	if char, _ := utf8.DecodeRune(data[at:]); at < len(data) && char >= utf8.RuneSelf {
		why = fmt.Sprintf("invalid character %#U", char) // Its number tells it from one that looks alike.
	}
	return fmt.Errorf("line %d, column %d: it is not valid JSON: %s", len(lines), utf8.RuneCountInString(lines[len(lines)-1])+1, why)
}

// Posting is the workloads of one definition.
type Posting struct {
	Workloads []*Workload
	// Unquoted has a key for each id, and holds the keys of its labels whose values are not strings.
	Unquoted map[string][]string
	// StandIns maps each number that stands in for a service port to the position of its port.
	StandIns map[uint16]int
}

// postedJSON has the keys that tell the kinds of definition apart. App and Spec wrap one in Marathon's replies.
type postedJSON struct {
	ID         string                     `json:"id"`
	Labels     map[string]json.RawMessage `json:"labels"`
	Apps       []json.RawMessage          `json:"apps"`
	Pods       []json.RawMessage          `json:"pods"`
	Groups     []json.RawMessage          `json:"groups"`
	App        json.RawMessage            `json:"app"`
	Spec       json.RawMessage            `json:"spec"`
	Containers present                    `json:"containers"`
}

// maxNesting bounds the work, since each level of groups is decoded again.
const maxNesting = 32

// add takes a definition, or a list of them, within the group that parent names.
func (p *Posting) add(data json.RawMessage, parent string, depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("its groups are nested more than %d deep: use fewer levels", maxNesting)
	}
	var entry postedJSON
	var members []json.RawMessage
	if json.Unmarshal(data, &members) != nil || members == nil {
		if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
			return fmt.Errorf("%.40q is not an app, a pod or a group: write an object, such as {\"id\": \"/shop\"}", data)
		}
		if entryErr := json.Unmarshal(data, &entry); entryErr != nil {
			return fmt.Errorf("%.200s: %s: correct its type", resolveID(parent, entry.ID), ExplainError(entryErr))
		}
		switch {
		case entry.Apps != nil || entry.Pods != nil || entry.Groups != nil:
			members, parent = slices.Concat(entry.Apps, entry.Pods, entry.Groups), resolveID(parent, entry.ID)
		case entry.App != nil:
			members = append(members, entry.App)
		case entry.Spec != nil:
			members = append(members, entry.Spec)
		default:
			return p.addWorkload(data, &entry, resolveID(parent, entry.ID))
		}
	}
	for _, member := range members {
		if err := p.add(member, parent, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// resolveID makes an id absolute, as Marathon does.
func resolveID(parent, id string) string {
	if path.IsAbs(id) {
		return path.Clean(id)
	}
	return path.Join(parent, id)
}

func (p *Posting) addWorkload(data []byte, entry *postedJSON, id string) error {
	if entry.ID == "" {
		return errors.New(`an app, a pod or a group has no "id": give it one`)
	}
	if _, isTaken := p.Unquoted[id]; isTaken {
		return fmt.Errorf("%.200s is defined twice: give each app and pod an id of its own", id)
	}
	decode := postedApp
	if entry.Containers {
		decode = postedPod
	}
	w := decode(data)
	w.ID = id
	if w.Err != nil {
		return fmt.Errorf("%.200s: %s: correct its value", id, ExplainError(w.Err))
	}
	p.Workloads, p.Unquoted[id] = append(p.Workloads, w), nil
	for _, key := range slices.Sorted(maps.Keys(entry.Labels)) {
		if entry.Labels[key][0] != '"' {
			p.Unquoted[id] = append(p.Unquoted[id], key)
		}
	}
	return nil
}

// postedApp decodes an app, and normalizes it as Marathon does from 1.5 on. The defaults are one instance and one port.
func postedApp(data []byte) *Workload {
	var app appJSON
	entryErr := json.Unmarshal(data, &app)
	app.Instances, app.Tasks, app.TasksRunning = cmp.Or(app.Instances, new(1)), nil, 0
	if app.Labels == nil { // Otherwise the environment would stand in for them, as before Marathon had labels.
		app.Labels = Settings{}
	}
	container := &app.Container
	if container.PortMappings == nil {
		container.PortMappings = container.Docker.PortMappings
	}
	if own := app.IPAddress; own != nil { // This is the old way to ask for a container network.
		for _, found := range own.Discovery.Ports {
			container.PortMappings = append(container.PortMappings, mappingJSON{ContainerPort: found.Number, Name: found.Name, Protocol: found.Protocol})
		}
		app.IPAddress, container.Docker.Network = nil, cmp.Or(container.Docker.Network, "USER")
	}
	if app.definition().Network == HostNetwork {
		if app.PortDefinitions == nil && app.Ports == nil {
			app.Ports = []uint16{0}
		}
		return app.workload(entryErr)
	}
	if container.PortMappings == nil {
		container.PortMappings = make([]mappingJSON, 1)
	}
	for len(container.PortMappings) < max(len(app.PortDefinitions), len(app.Ports)) {
		container.PortMappings = append(container.PortMappings, mappingJSON{})
	}
	app.Ports = nil // Marathon takes only their count. A mapping with no servicePort gets any free one.
	return app.workload(entryErr)
}

func postedPod(data []byte) *Workload {
	var pod podJSON
	pod.Spec.Scaling.Instances = 1
	entryErr := json.Unmarshal(data, &pod.Spec)
	return pod.workload(entryErr)
}

var wholeNumbers = regexp.MustCompile(`[0-9]{5,}`)

// assignServicePorts gives a stand-in to each port of an app that has no service port. Pods get none from Marathon.
func (p *Posting) assignServicePorts(definition []byte) error {
	// The range is clear of [derivedServicePort], and of the limits that messages name.
	const first, last = 20001, math.MaxUint16 - 1
	written := map[string]bool{}
	for _, number := range wholeNumbers.FindAll(definition, -1) {
		written[strings.TrimLeft(string(number), "0")] = true
	}
	next := uint16(first)
	for _, w := range p.Workloads {
		for n := range w.Definition.Ports {
			if own := &w.Definition.Ports[n]; own.Service == 0 && w.Kind == AppKind {
				for next <= last && written[strconv.Itoa(int(next))] {
					next++
				}
				if next > last {
					return errors.New("it leaves too many service ports to Marathon: split it into several files")
				}
				own.Service, p.StandIns[next] = next, n
				next++
			}
		}
	}
	return nil
}
