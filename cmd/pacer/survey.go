package main

import (
	"cmp"
	"context"

	"github.com/pacer/pacer/reconcile"
)

// survey is a plan with all that was learnt in making it.
type survey struct {
	*reconcile.Reconciler
	results    []reconcile.Result
	source     *surveyedSource
	trafficErr error
	// byBamboo is set if Bamboo's rules choose the apps, and not their labels.
	byBamboo bool
}

// survey changes nothing. It reads every HAProxy even if the apps cannot be read: see source.err.
func (w *wiring) survey(ctx context.Context) (s survey, err error) {
	config := w.Config
	s.source, s.byBamboo = &surveyedSource{Source: w.Source}, w.bamboo != nil
	config.Source = s.source
	if s.Reconciler, err = reconcile.New(config); err != nil {
		return s, usageError{err}
	}
	if s.results, err = s.Plan(ctx); err == nil {
		s.trafficErr = s.ReadTraffic(ctx)
	}
	return s, err
}

// howToBeServed is advice for an app that has no service.
func howToBeServed(byBamboo bool) string {
	if byBamboo {
		return "with --bamboo, an app needs a first port that is TCP, and must be in --group if that is given. Pods are not served"
	}
	return "an app needs a TCP port that is not turned off, and a HAPROXY_GROUP label that matches --group (by default, external). " +
		"A pod also needs HAPROXY_{n}_PORT. With --strict-mode, a port needs HAPROXY_{n}_ENABLED=true"
}

// surveyedSource keeps the outcome of the one list that a plan reads.
type surveyedSource struct {
	reconcile.Source
	apps []reconcile.App
	err  error
}

func (s *surveyedSource) Apps(ctx context.Context) (reconcile.List, error) {
	list, err := s.Source.Apps(ctx)
	s.apps, s.err = list.Apps, cmp.Or(err, list.PodsFailure())
	list.MayHaveNoPods = true // The failure is the source's, and not that of each HAProxy.
	return list, nil
}
