package workload

import (
	"bytes"
	"errors"
	"fmt"
	"io"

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

// readFile reads text in any Unicode encoding that has a byte order mark, or in UTF-8. It stops one byte after the limit.
func readFile(r io.Reader, limit int64) ([]byte, error) {
	return io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
}

// DecodeSaved reads a saved reply: a list of apps, one app, a group tree, or the status of one pod or of all.
func DecodeSaved(r io.Reader) (workloads []*Workload, err error) {
	data, err := readFile(r, MaxReply)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxReply {
		return nil, ErrOversized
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
