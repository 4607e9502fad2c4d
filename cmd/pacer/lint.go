package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

type lintCmd struct {
	Files     []string               `arg:"" name:"file" help:"The JSON of an app, a pod, a group or a list of them. Give - for standard input."`
	Ignore    []string               `placeholder:"CODE" help:"Leave out the problems with this code, such as needs-declared-backend. Repeat it for several."`
	CADir     string                 `name:"ca-dir" placeholder:"DIR" help:"Also check that this folder has the authorities that the apps name."`
	Output    outputFlags            `embed:""`
	Selection cluster.SelectionFlags `embed:"" group:"As for the load balancer"`
}

func (*lintCmd) Help() string {
	return `Prints the routes that each app would get, each label's effect and each problem, and exits 3 if there is a problem.
It needs neither Marathon nor HAProxy. Each file is judged alone, so it cannot see a clash with another file's app.

Examples:

  pacer lint marathon.json
  pacer lint apps/*.json --group external --group internal --output json`
}

// lintedFile is the JSON output of lint for one file.
type lintedFile struct {
	File string `json:"file"`
	// Error is set if the file could not be read as a definition.
	Error string      `json:"error,omitempty"`
	Apps  []lintedApp `json:"apps"`
}

type lintedApp struct {
	ID       string          `json:"id"`
	Services []lintedService `json:"services"`
	Labels   []app.Label     `json:"labels"`
	Problems []app.Problem   `json:"problems"`
}

type lintedService struct {
	Name    string                `json:"name"`
	Profile string                `json:"profile"`
	Routes  []reconcile.RouteView `json:"routes"`
}

func (c *lintCmd) Run(ctx context.Context, term *console.Terminal) error {
	var files []lintedFile
	var status error
	problems := 0
	for _, name := range c.Files {
		file := lintedFile{File: name, Apps: []lintedApp{}}
		if err := c.lint(ctx, term, &file); err != nil {
			file.Error, problems = err.Error(), problems+1
			if unopened, isUnopened := errors.AsType[*fs.PathError](err); isUnopened {
				file.Error, status = unopened.Err.Error()+": give a file with a definition in JSON", console.ExitFailed
			}
		}
		for _, app := range file.Apps {
			problems += len(app.Problems)
		}
		files = append(files, file)
	}
	err := c.Output.write(term, map[string]any{"files": files}, func(w textWriter) { w.linted(files, problems) })
	if status == nil && problems > 0 {
		status = console.ExitNotConverged
	}
	return cmp.Or(err, status)
}

// lint fills in a file's apps from a plan for an empty HAProxy.
func (c *lintCmd) lint(ctx context.Context, term *console.Terminal, file *lintedFile) error {
	input := term.Stdin
	if file.File != "-" {
		opened, err := os.Open(file.File)
		if err != nil {
			return err
		}
		defer opened.Close()
		input = opened
	}
	source, standIns, err := marathon.Unposted(input, c.Selection.Options())
	if err != nil {
		return err
	}
	config := reconcile.Config{Source: source, Targets: []haproxy.Target{layout.Empty()}, CADir: c.CADir, AssumesAuthorities: true}
	found, err := (&cluster.Wiring{Config: config}).Survey(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(found.SourceErr, found.Results[0].Err); err != nil {
		return err
	}
	for _, app := range found.Apps(0) {
		for i := range app.Services {
			foresee(&app.Services[i], found.Results[0].Operations)
		}
		file.Apps = append(file.Apps, c.describe(app, standIns))
	}
	return nil
}

var (
	digits = regexp.MustCompile(`[0-9]+`)
	idLine = regexp.MustCompile(`the line "id [0-9]+"`)
)

// describe writes each service port that is left to Marathon as "<port0>" or the like, in place of its stand-in.
func (c *lintCmd) describe(a reconcile.AppView, standIns map[uint16]int) lintedApp {
	reword := func(text string) string {
		return digits.ReplaceAllStringFunc(text, func(number string) string {
			if port, err := strconv.ParseUint(number, 10, 16); err == nil {
				if n, isStandIn := standIns[uint16(port)]; isStandIn {
					return fmt.Sprintf("<port%d>", n)
				}
			}
			return number
		})
	}
	linted := lintedApp{ID: a.ID, Services: []lintedService{}, Labels: []app.Label{}, Problems: []app.Problem{}}
	for _, service := range a.Services {
		routes := []reconcile.RouteView{}
		for _, route := range service.Routes {
			reworded := reconcile.RouteView{Route: reword(route.Route), Kind: route.Kind, Served: route.Served, Reason: reword(route.Reason)}
			if route.Served && reworded.Route != route.Route {
				reworded.Reason = "Marathon chooses the number, which must be among HAProxy's service ports"
			}
			routes = append(routes, reworded)
		}
		linted.Services = append(linted.Services, lintedService{reword(service.Name), service.Profile, routes})
	}
	for _, label := range a.Labels {
		label.Effect, label.Backend = reword(label.Effect), reword(label.Backend)
		linted.Labels = append(linted.Labels, label)
	}
	for _, problem := range a.Problems {
		if !slices.ContainsFunc(c.Ignore, func(code string) bool { return strings.EqualFold(strings.TrimSpace(code), string(problem.Code)) }) {
			// A backend's id depends on its name, and so on the port.
			if reworded := reword(problem.Message); reworded != problem.Message {
				problem.Message = idLine.ReplaceAllString(reworded, `the "id" line that "pacer explain" prints once the app has its port`)
			}
			linted.Problems = append(linted.Problems, problem)
		}
	}
	return linted
}

func (w textWriter) linted(files []lintedFile, problems int) {
	apps, served := 0, 0
	for _, file := range files {
		if file.Error != "" {
			w.line(red.paint("! "+console.Printable(file.File+": "+file.Error), w.colored) + "\n")
		}
		for _, app := range file.Apps {
			w.heading("== " + file.File + ": " + app.ID)
			if len(app.Services) == 0 && len(app.Problems) == 0 {
				w.line("It would not be served: " + cluster.HowToBeServed(false) + ".\n")
			}
			hasRoute := false
			for _, service := range app.Services {
				w.heading(fmt.Sprintf("Service %s (%s):", service.Name, cmp.Or(service.Profile, "closed")))
				w.rows(routeRows(service.Routes))
				hasRoute = hasRoute || slices.ContainsFunc(service.Routes, func(route reconcile.RouteView) bool { return route.Served })
			}
			w.labels(app.Labels)
			w.problems(app.Problems, codeAlone)
			if apps++; hasRoute {
				served++
			}
		}
	}
	w.heading(fmt.Sprintf("Apps and pods: %d. Would be served: %d. Problems: %d.", apps, served, problems))
}
