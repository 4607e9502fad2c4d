package admin

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

const (
	defaultLimit = 50
	// routesInSummary is about what fits in a row of the page.
	routesInSummary = 3
)

// appList is the reply of /api/v1/apps. Its totals are of all apps with a service or a problem.
type appList struct {
	Total   int          `json:"total"`
	Tasks   int          `json:"tasks"`
	Served  int          `json:"served"`
	Matched int          `json:"matched"`
	Apps    []appSummary `json:"apps"`
}

type appSummary struct {
	ID         string                `json:"id"`
	Services   int                   `json:"services"`
	Routes     []reconcile.RouteView `json:"routes"`
	RouteCount int                   `json:"routeCount"`
	Tasks      int                   `json:"tasks"`
	Served     int                   `json:"served"`
	Problems   int                   `json:"problems"`
}

func summarize(app reconcile.AppView) appSummary {
	summary := appSummary{ID: app.ID, Services: len(app.Services), Problems: len(app.Problems), Routes: []reconcile.RouteView{}}
	for _, service := range app.Services {
		summary.RouteCount += len(service.Routes)
		summary.Routes = append(summary.Routes, first(service.Routes, routesInSummary-len(summary.Routes))...)
		summary.Tasks += len(service.Tasks)
		summary.Served += countServed(service.Tasks)
	}
	return summary
}

func countServed(tasks []reconcile.TaskView) (served int) {
	for _, task := range tasks {
		if task.Served {
			served++
		}
	}
	return served
}

// search is text to look for, in lower case.
type search string

func (s search) in(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), string(s)) })
}

func (s search) inTask(task reconcile.TaskView) bool { return s.in(task.ID, task.Address) }

func (s search) inApp(app reconcile.AppView) bool {
	return s.in(app.ID) ||
		slices.ContainsFunc(app.Problems, func(p reconcile.Problem) bool { return s.in(string(p.Code)) }) ||
		slices.ContainsFunc(app.Services, func(service reconcile.ServiceView) bool {
			return s.in(service.Name, service.Backend) || slices.ContainsFunc(service.Tasks, s.inTask) ||
				slices.ContainsFunc(service.Routes, func(route reconcile.RouteView) bool { return s.in(route.Route) })
		})
}

// selection is the parameters that both routes take.
type selection struct {
	target, offset, limit int
	search                search
}

func (s *server) selection(query url.Values) (selection, *refusal) {
	target, badTarget := targetIndex(query, s.Reconciler.Status().Targets)
	offset, badOffset := number(query, "offset", 0)
	limit, badLimit := number(query, "limit", defaultLimit)
	return selection{target, offset, limit, search(strings.ToLower(strings.TrimSpace(query.Get("q"))))}, cmp.Or(badTarget, badOffset, badLimit)
}

func window[T any](list []T, s selection) []T { return first(list[min(s.offset, len(list)):], s.limit) }

func (s *server) describe(target int) []reconcile.AppView {
	s.describing.Lock()
	defer s.describing.Unlock()
	return s.Reconciler.Apps(target)
}

func (s *server) getApps(query url.Values) (appList, *refusal) {
	selected, badSelection := s.selection(query)
	onlyTroubled, badFilter := boolean(query, "attention")
	if refused := cmp.Or(badSelection, badFilter); refused != nil {
		return appList{}, refused
	}
	list := appList{Apps: []appSummary{}}
	for _, app := range s.describe(selected.target) {
		summary := summarize(app)
		if summary.Services+summary.Problems > 0 {
			list.Total, list.Tasks, list.Served = list.Total+1, list.Tasks+summary.Tasks, list.Served+summary.Served
		} else if selected.search == "" {
			continue // Only a search finds the apps of other load balancers.
		}
		isTroubled := summary.Problems > 0 || summary.Served < summary.Tasks || summary.Services > 0 && summary.Served == 0
		if (isTroubled || !onlyTroubled) && selected.search.inApp(app) {
			list.Apps = append(list.Apps, summary)
		}
	}
	list.Matched, list.Apps = len(list.Apps), window(list.Apps, selected)
	return list, nil
}

// appDetail is the reply of /api/v1/app.
type appDetail struct {
	reconcile.AppView
	Services []serviceDetail `json:"services"`
}

type serviceDetail struct {
	reconcile.ServiceView
	TaskCount int `json:"taskCount"`
	Served    int `json:"served"`
}

// getApp lists first the tasks that the search finds, and then those that are left out.
func (s *server) getApp(query url.Values) (appDetail, *refusal) {
	selected, refused := s.selection(query)
	if refused != nil {
		return appDetail{}, refused
	}
	apps := s.describe(selected.target)
	at := slices.IndexFunc(apps, func(app reconcile.AppView) bool { return app.ID == query.Get("id") })
	if at < 0 {
		return appDetail{}, refuse(http.StatusNotFound, "no such app: give an id from /api/v1/apps")
	}
	detail := appDetail{apps[at], []serviceDetail{}}
	for _, service := range apps[at].Services {
		var ranks [4][]reconcile.TaskView
		for _, task := range service.Tasks {
			rank := 0
			if !selected.search.inTask(task) {
				rank += 2
			}
			if task.Served {
				rank++
			}
			ranks[rank] = append(ranks[rank], task)
		}
		described := serviceDetail{service, len(service.Tasks), countServed(service.Tasks)}
		described.Tasks = append([]reconcile.TaskView{}, window(slices.Concat(ranks[:]...), selected)...)
		detail.Services = append(detail.Services, described)
	}
	return detail, nil
}
