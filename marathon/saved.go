package marathon

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// Saved returns a source that answers from a saved reply: a list of apps, one app, a group tree, or
// the status of one pod or of all. The name is for error messages.
//
// With no Marathon to ask, tasks of an older configuration are read with the newest.
func Saved(name string, r io.Reader, options Options) (app.Source, error) {
	workloads, err := workload.DecodeSaved(r)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, workload.ExplainReply(err))
	}
	return &saved{name: name, translator: newTranslator(options), workloads: workloads}, nil
}

type saved struct {
	name       string
	translator *tasks.Translator
	workloads  []*workload.Workload
}

func (s *saved) Apps(ctx context.Context) (app.List, error) {
	apps, err := s.translate(ctx, s.workloads)
	return app.List{Apps: apps}, err
}

func (s *saved) App(ctx context.Context, id string) (app.App, error) {
	i := slices.IndexFunc(s.workloads, func(w *workload.Workload) bool { return w.ID == workload.AbsoluteID(id) })
	if i < 0 {
		return app.App{}, app.ErrNoApp
	}
	return only(s.translate(ctx, s.workloads[i:i+1]))
}

func (s *saved) translate(ctx context.Context, workloads []*workload.Workload) (apps []app.App, err error) {
	r := s.translator.Begin()
	for _, w := range workloads {
		r.Add(new(*w)) // Reads may be concurrent, and each may write to the workload.
	}
	err = r.Suspect()
	if err == nil {
		apps, err = r.Finish(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.name, err)
	}
	return apps, nil
}

func (s *saved) SetLabels(byApp map[string]app.Overrides) { s.translator.SetLabels(byApp) }

// Watch returns at once, since a saved reply never changes.
func (*saved) Watch(context.Context, app.Watcher) {}

// only returns the app of a reading that had one.
func only(apps []app.App, err error) (app.App, error) {
	if err != nil {
		return app.App{}, err
	}
	return apps[0], nil
}

// Unposted returns a source that has the apps and pods of a definition as Marathon would store them,
// with no tasks. The definition is of an app, a pod, a group or a list of those. Any that has labels
// for a load balancer, but is in none of the options' groups, has a problem.
//
// A service port that is left to Marathon gets a number that appears nowhere in the definition.
// standIns maps each such number to the position of its port, the {n} of its labels.
func Unposted(r io.Reader, options Options) (source app.Source, standIns map[uint16]int, err error) {
	p, err := workload.DecodeUnposted(r)
	if err != nil {
		return nil, nil, err
	}
	t := newTranslator(options)
	read, reader := t.ReadLabels, labels.NewReader(options.Groups, options.Strict, options.AllowUpstream)
	t.ReadLabels = func(w *workload.Workload) labels.Result {
		result := read(w)
		result.App.Problems = append(result.App.Problems, reader.CheckUnposted(w, p.Unquoted[w.ID])...)
		return result
	}
	return &saved{name: "the definition", translator: t, workloads: p.Workloads}, p.StandIns, nil
}
