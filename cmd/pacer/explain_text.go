package main

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

func (w textWriter) explanation(e explanation) {
	if e.SourceError != "" {
		w.line(yellow.paint("Marathon cannot be read, so the apps are as pacer last read them: "+console.Printable(e.SourceError), w.colored) + "\n")
	}
	for _, target := range e.Targets {
		if target.Request != nil {
			w.request(*target.Request, target.Target)
		}
		if target.app == "" {
			continue
		}
		heading := target.app + " on " + target.Target
		if e.Hypothetical {
			heading = e.App + " as it would be served (give --haproxy for what is)"
		}
		w.heading(heading)
		w.line("")
		if len(target.Services) == 0 {
			w.line("None of its ports is meant for this load balancer: " + cluster.HowToBeServed(e.byBamboo) + ".\n")
		}
		for _, service := range target.Services {
			w.service(service, e.Hypothetical)
		}
		w.operations("The next pass will:", target.Operations)
		w.operations("Held:", target.Held)
		w.problems(target.Problems, codeAlone)
	}
	w.labels(e.Labels)
	if shown := e.Blocks[:min(len(e.Blocks), listedInStatus)]; len(shown) > 0 {
		w.heading("Clients that reach no app:")
		w.rows(andMore(overrideRows(shown), len(e.Blocks)-len(shown), "ranges"))
	}
	last := ""
	for _, target := range e.Targets {
		if target.Declare != "" && target.Declare != last {
			w.heading("# Put this in a file such as 50-apps.cfg in HAProxy's configuration folder, and reload HAProxy once.")
			w.line("# Put a backend in a file such as apps.declared instead, so that no reload empties it.")
			w.line(target.Declare)
			last = target.Declare
		}
	}
}

func (w textWriter) problems(problems []app.Problem, label func(app.Problem) string) {
	if len(problems) == 0 {
		return
	}
	w.heading("Problems:")
	for _, problem := range problems {
		w.line(yellow.paint("! "+console.Printable(label(problem)), w.colored) + " " + console.Printable(problem.Message))
	}
	w.line("")
}

func codeAlone(p app.Problem) string  { return "[" + string(p.Code) + "]" }
func appAndCode(p app.Problem) string { return strings.TrimSpace(p.App + " " + codeAlone(p)) }

func (w textWriter) labels(labels []app.Label) {
	if len(labels) == 0 {
		return
	}
	w.heading("Labels:")
	var rows []row
	for _, label := range labels {
		note := label.Effect
		if label.Override != "" {
			note += "; " + label.Override
		}
		rows = append(rows, row{subject: strings.TrimSuffix(label.Key+"="+label.Value, "="), note: note})
	}
	w.rows(rows)
}

func (w textWriter) request(r haproxy.Request, target string) {
	w.heading(r.URL + " on " + target)
	var rows []row
	if r.Route != "" {
		rows = append(rows, row{"route", faint, r.Route, ""})
	}
	const maxRanges = 8
	if len(r.Allow) > 0 {
		ranges := strings.Trim(fmt.Sprint(r.Allow[:min(len(r.Allow), maxRanges)]), "[]")
		rows = andMore(append(rows, row{"access", yellow, "only clients in " + ranges, ""}), len(r.Allow)-maxRanges, "ranges")
	}
	for _, p := range r.Policies {
		rows = append(rows, row{"policy", faint, p.Effect, ""})
	}
	outcome := row{strconv.Itoa(r.Status), red, r.Outcome, ""}
	if r.Status == 0 {
		outcome.verdict, outcome.tint = "then", faint
	} else if r.Status < http.StatusBadRequest {
		outcome.tint = yellow
	}
	rows = append(rows, outcome)
	for _, app := range r.OtherApps {
		rows = append(rows, row{"also", faint, app, "its tasks are in the same service"})
	}
	for _, miss := range r.NearMisses {
		rows = append(rows, row{"almost", yellow, miss.App, miss.Reason})
	}
	w.rows(rows)
}

func (w textWriter) heading(text string) { w.line(bold.paint(console.Printable(text), w.colored)) }

func (w textWriter) service(service reconcile.ServiceView, hypothetical bool) {
	home := "no backend"
	switch {
	case service.Backend != "" && hypothetical:
		home = "a backend of its own"
	case service.Backend != "":
		home = "the " + service.Way + " backend " + service.Backend
	}
	w.heading(fmt.Sprintf("Service %s (%s) has %s:", service.Name, cmp.Or(service.Profile, "closed"), home))
	rows := routeRows(service.Routes)
	if service.DirectFrom != "" {
		rows = append(rows, row{"direct", faint, "the requests for " + service.DirectFrom + " that have the app's header or cookie", ""})
	}
	for _, task := range service.Tasks {
		rows = append(rows, servedRow(task.Served, fmt.Sprintf("task %s at %s, weight %d", task.ID, cmp.Or(task.Address, "no address"), task.Weight), task.Reason))
		if server := task.Server; server != nil && server.State != haproxy.ServerUp {
			last := &rows[len(rows)-1]
			if last.verdict, last.tint = string(server.State), yellow; server.State == haproxy.ServerDown {
				last.tint, last.note = red, "HAProxy's health check: "+server.Check
			}
		}
		if task.State == reconcile.EjectedState {
			rows[len(rows)-1].verdict, rows[len(rows)-1].tint = task.State, red
		}
	}
	if len(service.Tasks) == 0 {
		rows = append(rows, row{"no tasks", yellow, "there is nothing to send traffic to", ""})
	}
	w.rows(rows)
}

func routeRows(routes []reconcile.RouteView) (rows []row) {
	for _, route := range routes {
		rows = append(rows, servedRow(route.Served, route.Route, route.Reason))
	}
	return rows
}

func servedRow(isServed bool, subject, note string) row {
	if isServed {
		return row{"served", green, subject, note}
	}
	return row{"left out", red, subject, note}
}

type row struct {
	verdict       string
	tint          color
	subject, note string
}

// rows lines up the columns.
func (w textWriter) rows(rows []row) {
	verdicts, subjects := 0, 0
	for _, r := range rows {
		if verdicts = max(verdicts, len(r.verdict)); r.note != "" {
			subjects = max(subjects, min(utf8.RuneCountInString(r.subject), maxSubjectWidth))
		}
	}
	for _, r := range rows {
		text := "  "
		if r.verdict != "" {
			text += r.tint.paint(fmt.Sprintf("%-*s", verdicts, r.verdict), w.colored) + "  "
		}
		if r.note == "" {
			w.line(text + console.Printable(r.subject))
		} else {
			w.line(fmt.Sprintf("%s%-*s  %s", text, subjects, console.Printable(r.subject), faint.paint("# "+console.Printable(r.note), w.colored)))
		}
	}
	w.line("")
}
