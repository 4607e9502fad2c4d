package main

import (
	"context"

	"github.com/pacer/pacer/reconcile"
)

// survey is a plan with all that was learnt in making it.
type survey struct {
	*reconcile.Reconciler
	results []reconcile.Result
	source  *surveyedSource
}

// survey changes nothing. It reads every HAProxy even if the apps cannot be read: see source.err.
func (w *wiring) survey(ctx context.Context) (s survey, err error) {
	config := w.Config
	s.source = &surveyedSource{Source: w.Source}
	config.Source = s.source
	if s.Reconciler, err = reconcile.New(config); err != nil {
		return s, usageError{err}
	}
	s.results, err = s.Plan(ctx)
	return s, err
}

// surveyedSource keeps the outcome of the one list that a plan reads.
type surveyedSource struct {
	reconcile.Source
	apps []reconcile.App
	err  error
}

func (s *surveyedSource) Apps(ctx context.Context) ([]reconcile.App, error) {
	s.apps, s.err = s.Source.Apps(ctx)
	return s.apps, nil
}
