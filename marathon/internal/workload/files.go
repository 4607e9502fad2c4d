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
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// savedJSON has the keys that tell the kinds of reply apart.
type savedJSON struct {
	Apps   []json.RawMessage `json:"apps"`
	Pods   []json.RawMessage `json:"pods"`
	Groups []savedJSON       `json:"groups"`
	App    json.RawMessage   `json:"app"`
	// A bare app or pod has these.
	ID        present `json:"id"`
	Instances present `json:"instances"`
	Tasks     present `json:"tasks"`
	Spec      present `json:"spec"`
}

var errNotAReply = errors.New("the JSON has no apps or pods: save the reply of /v2/apps?embed=apps.tasks, or check a definition with pacer lint")

// readFile reads text in any Unicode encoding that has a byte order mark, or in UTF-8.
func readFile(r io.Reader, limit int, overLimit error) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if err == nil && len(data) > limit {
		return nil, overLimit
	}
	return data, err
}

// DecodeSaved reads a saved reply: a list of apps, one app, a group tree, or the status of one pod or of all.
func DecodeSaved(r io.Reader) (workloads []*Workload, err error) {
	data, err := readFile(r, MaxReply, ErrOversized)
	if err != nil {
		return nil, err
	}
	var reply savedJSON
	var entries []json.RawMessage
	into := any(&reply)
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		into = &entries
	}
	if err := json.Unmarshal(data, into); err != nil {
		if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); mismatch {
			return nil, errNotAReply
		}
		return nil, err
	}
	switch {
	case entries != nil:
	case reply.Apps != nil || reply.Pods != nil || reply.Groups != nil:
		entries = reply.entries(nil)
	case reply.App != nil:
		entries = append(entries, reply.App)
	case bool(reply.ID && (reply.Instances || reply.Tasks || reply.Spec)):
		entries = append(entries, data)
	default:
		return nil, errNotAReply
	}
	for _, entry := range entries {
		w, err := savedWorkload(entry)
		if err != nil {
			return nil, err
		}
		workloads = append(workloads, w)
	}
	return workloads, nil
}

// entries appends the apps and pods of a group and of all below it.
func (g *savedJSON) entries(all []json.RawMessage) []json.RawMessage {
	all = append(append(all, g.Apps...), g.Pods...)
	for i := range g.Groups {
		all = g.Groups[i].entries(all)
	}
	return all
}

// savedWorkload refuses a definition, which would pass for an app or pod that has lost all its tasks.
func savedWorkload(entry []byte) (*Workload, error) {
	var either struct {
		appJSON
		Spec       present `json:"spec"`
		Containers present `json:"containers"`
		// Any reply that can list an app's tasks also counts them.
		TasksStaged present `json:"tasksStaged"`
	}
	entryErr := json.Unmarshal(entry, &either)
	switch {
	case bool(either.Spec):
		var pod podJSON
		entryErr = json.Unmarshal(entry, &pod)
		return pod.workload(entryErr), nil
	case bool(either.Containers):
		return nil, fmt.Errorf("it defines the pod %.200q, but does not list its instances: save the reply of /v2/pods/::status", either.ID)
	}
	w := either.workload(entryErr)
	if w.Err == nil && either.Tasks == nil && !either.TasksStaged && w.Instances > 0 {
		return nil, fmt.Errorf("it defines the app %.200q, but does not list its tasks: save the reply of /v2/apps?embed=apps.tasks, "+
			"or of a group with ?embed=group.groups&embed=group.apps&embed=group.apps.tasks&embed=group.pods", either.ID)
	}
	return w, nil
}

// DecodeUnposted reads a definition of an app, a pod, a group or a list of those, as Marathon would store it.
func DecodeUnposted(r io.Reader) (*Posting, error) {
	data, err := readFile(r, MaxEntry, fmt.Errorf("it is over the limit of %d MiB: split it into several files", MaxEntry>>20))
	if err != nil {
		return nil, err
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
