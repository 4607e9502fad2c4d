package admin

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

const (
	defaultLimit = 50
	// routesInSummary is about what fits in a row of the page.
	routesInSummary = 3
)

// AppList is the reply of /api/v1/apps. Its totals are of all apps with a service or a problem.
type AppList struct {
	Total   int          `json:"total"`
	Tasks   int          `json:"tasks"`
	Served  int          `json:"served"`
	Matched int          `json:"matched"`
	Apps    []appSummary `json:"apps"`
	Up      int          `json:"up"`
	// Request is set if the search is for a URL. It then finds the app that gets it, or the near misses.
	Request *haproxy.Request `json:"request,omitempty"`
}

type appSummary struct {
	ID           string                `json:"id"`
	Services     int                   `json:"services"`
	Routes       []reconcile.RouteView `json:"routes"`
	RouteCount   int                   `json:"routeCount"`
	Tasks        int                   `json:"tasks"`
	Served       int                   `json:"served"`
	Problems     int                   `json:"problems"`
	Up           int                   `json:"up"`
	ServiceNames []string              `json:"serviceNames,omitempty"`
	// Down says why one of its services has no task that serves.
	Down string `json:"down,omitempty"`
	// Rates sums those of its services.
	Rates []haproxy.Rate `json:"rates,omitempty"`
}

func summarize(view reconcile.AppView) appSummary {
	summary := appSummary{ID: view.ID, Services: len(view.Services), Problems: len(view.Problems), Routes: []reconcile.RouteView{}}
	for _, service := range view.Services {
		summary.RouteCount += len(service.Routes)
		summary.Routes = append(summary.Routes, first(service.Routes, routesInSummary-len(summary.Routes))...)
		summary.ServiceNames = append(summary.ServiceNames, service.Name)
		if served, up := countServed(service.Tasks); service.DirectFrom == "" { // A direct service has the same tasks again.
			summary.Tasks, summary.Served, summary.Up = summary.Tasks+len(service.Tasks), summary.Served+served, summary.Up+up
		}
		if t := service.Traffic; t != nil {
			summary.Down, summary.Rates = cmp.Or(summary.Down, t.Down), app.AddSeries(summary.Rates, t.Rates)
		}
	}
	return summary
}

func countServed(tasks []reconcile.TaskView) (served, up int) {
	for _, task := range tasks {
		if task.Served {
			served++
		}
		if task.Up {
			up++
		}
	}
	return served, up
}

// search is text to look for, in lower case.
type search string

func (s search) in(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), string(s)) })
}

func (s search) inTask(task reconcile.TaskView) bool { return s.in(task.ID, task.Address) }

func (s search) inApp(a reconcile.AppView) bool {
	return s.in(a.ID) ||
		slices.ContainsFunc(a.Problems, func(p app.Problem) bool { return s.in(string(p.Code)) }) ||
		slices.ContainsFunc(a.Services, func(service reconcile.ServiceView) bool {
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

// SearchedURL returns the URL that a search names, without its login. It returns nil for a search with no scheme.
func SearchedURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		return nil, nil
	}
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("not an HTTP URL: write one like https://shop.example.com/cart, or http://lb:10000 for any service port")
	}
	u.User = nil
	return u.ResolveReference(&url.URL{}), nil // As a client does, that resolves the dots in its path.
}

func (s *server) getApps(query url.Values) (AppList, *refusal) {
	selected, badSelection := s.selection(query)
	onlyTroubled, badFilter := boolean(query, "attention")
	if refused := cmp.Or(badSelection, badFilter); refused != nil {
		return AppList{}, refused
	}
	list, isFound := AppList{Apps: []appSummary{}}, selected.search.inApp
	if u, err := SearchedURL(query.Get("q")); u != nil || err != nil {
		var request haproxy.Request
		if err == nil {
			request, err = s.Reconciler.Follow(selected.target, u)
		}
		if err != nil {
			request = haproxy.Request{URL: strings.TrimSpace(query.Get("q")), Outcome: err.Error()}
		}
		list.Request, isFound = &request, func(app reconcile.AppView) bool {
			return app.ID == request.App || slices.Contains(request.OtherApps, app.ID) ||
				slices.ContainsFunc(request.NearMisses, func(miss haproxy.NearMiss) bool { return miss.App == app.ID })
		}
	}
	var down []appSummary
	for _, app := range s.describe(selected.target) {
		summary := summarize(app)
		if summary.Services+summary.Problems > 0 {
			list.Total, list.Tasks, list.Served, list.Up = list.Total+1, list.Tasks+summary.Tasks, list.Served+summary.Served, list.Up+summary.Up
		} else if selected.search == "" {
			continue // Only a search finds the apps of other load balancers.
		}
		isTroubled := summary.Problems > 0 || summary.Up < summary.Tasks || summary.Services > 0 && summary.Up == 0 || summary.Down != ""
		switch {
		case !isTroubled && onlyTroubled || !isFound(app):
		case summary.Down != "":
			down = append(down, summary)
		default:
			list.Apps = append(list.Apps, summary)
		}
	}
	list.Apps = slices.Insert(list.Apps, 0, down...)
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
	s.Reconciler.Inspect(apps[at].ID)
	detail := appDetail{apps[at], []serviceDetail{}}
	for _, service := range apps[at].Services {
		var ranks [4][]reconcile.TaskView
		for _, task := range service.Tasks {
			rank := 0
			if !selected.search.inTask(task) {
				rank += 2
			}
			if task.Up {
				rank++
			}
			ranks[rank] = append(ranks[rank], task)
		}
		served, _ := countServed(service.Tasks)
		described := serviceDetail{service, len(service.Tasks), served}
		described.Tasks = append([]reconcile.TaskView{}, window(slices.Concat(ranks[:]...), selected)...)
		detail.Services = append(detail.Services, described)
	}
	return detail, nil
}
