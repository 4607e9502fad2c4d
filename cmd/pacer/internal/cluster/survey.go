package cluster

import (
	"cmp"
	"context"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
)

// Survey is a plan with all that was learnt in making it.
type Survey struct {
	*reconcile.Reconciler
	Results []reconcile.Result
	// Listed are the apps that were read, and SourceErr is why they could not be.
	Listed     []app.App
	SourceErr  error
	TrafficErr error
	// ByBamboo is set if Bamboo's rules choose the apps, and not their labels.
	ByBamboo bool
}

// Survey changes nothing. It reads every HAProxy even if the apps cannot be read: see SourceErr.
func (w *Wiring) Survey(ctx context.Context) (s Survey, err error) {
	config := w.Config
	config.Source, s.ByBamboo = surveyedSource{w.Source, &s}, w.bamboo != nil
	if s.Reconciler, err = reconcile.New(config); err != nil {
		return s, console.UsageError{Err: err}
	}
	if s.Results, err = s.Plan(ctx); err == nil {
		s.TrafficErr = s.ReadTraffic(ctx)
	}
	return s, err
}

// HowToBeServed is advice for an app that has no service.
func HowToBeServed(byBamboo bool) string {
	if byBamboo {
		return "with --bamboo, an app needs a first port that is TCP, and must be in --group if that is given. Pods are not served"
	}
	return "an app needs a TCP port that is not turned off, and a HAPROXY_GROUP label that matches --group (by default, external). " +
		"A pod also needs HAPROXY_{n}_PORT. With --strict-mode, a port needs HAPROXY_{n}_ENABLED=true"
}

// surveyedSource keeps the outcome of the one list that a plan reads.
type surveyedSource struct {
	app.Source
	survey *Survey
}

func (s surveyedSource) Apps(ctx context.Context) (app.List, error) {
	list, err := s.Source.Apps(ctx)
	s.survey.Listed, s.survey.SourceErr = list.Apps, cmp.Or(err, list.PodsFailure())
	list.MayHaveNoPods = true // The failure is the source's, and not that of each HAProxy.
	return list, nil
}
