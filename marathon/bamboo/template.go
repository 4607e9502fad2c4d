package bamboo

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

const (
	tcpPortVariable = "BAMBOO_TCP_PORT"
	// ruleLabel stands for the rule among an app's labels.
	ruleLabel = "Bamboo rule"
)

// services returns what Bamboo's template makes of an app, but for the routes of its HTTP service.
func services(outline marathon.Outline) app.App {
	a := app.App{ID: outline.ID}
	if !outline.Servable {
		return a
	}
	a.Services = []app.Service{{
		Name:       app.ServiceName(a.ID, outline.ServicePort),
		Profile:    app.Profile{Mode: app.HTTP, Balance: app.LeastConn},
		TLSToTasks: outline.CheckProtocol == "HTTPS",
		NoLabels:   true,
	}}
	text := strings.TrimSpace(outline.Env[tcpPortVariable])
	if text == "" {
		return a
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		report(&a, BadTCPPort, "the variable %s is not a port, so the app has no TCP listener: write a whole number from 1 to 65535", tcpPortVariable)
		return a
	}
	name := app.ServiceName(a.ID, uint16(port))
	if name == a.Services[0].Name {
		name = app.ServiceName(a.ID, 0)
	}
	a.Services = append(a.Services, app.Service{
		Name:     name,
		Profile:  app.Profile{Mode: app.TCP, Balance: app.RoundRobin},
		Routes:   []route.Route{route.ForPort(netip.Addr{}, uint16(port), false)},
		NoLabels: true,
	})
	a.Labels = []app.Label{{Key: tcpPortVariable, Value: text, Effect: "forwards this TCP port to the app's first port"}}
	return a
}

func report(a *app.App, code app.Code, format string, args ...any) {
	a.Problems = append(slices.Clip(a.Problems), app.Problemf(a.ID, code, format, args...))
}

func isHTTP(s app.Service) bool { return s.Profile.Mode == app.HTTP }

func explainRule(a *app.App, acl, effect string) {
	a.Labels = slices.Concat([]app.Label{{Key: ruleLabel, Value: acl, Effect: effect}}, a.Labels)
}

// applyACL gives the app's HTTP service the routes of an ACL. It copies whatever it changes.
func applyACL(a *app.App, acl, origin string) {
	const remedy = `store one like "hdr(host) -i shop.example.com" or "path_beg -i /shop"`
	t := translate(acl)
	switch {
	case t.loss == nil:
		explainRule(a, trim(acl), origin+" routes the app's first port")
	case len(t.routes) == 0 || t.isClosed:
		// It may compare a header with a secret.
		explainRule(a, "", "none: "+t.loss.Error())
		outcome := "another app's route may take its requests"
		if len(t.routes) > 0 {
			outcome = t.routes[0].String() + " answers 503"
		}
		report(a, RuleUntranslatable, "%s cannot be translated (%v), so no host or path leads to the app, and %s: if the rule keeps clients out, enforce that in a declared backend first; then %s",
			origin, t.loss, outcome, remedy)
	default:
		explainRule(a, trim(acl), "routes only in part: "+t.loss.Error())
		report(a, RuleNarrowed, "%s matches fewer requests than in Bamboo (%v): check its routes with \"pacer explain\", and %s", origin, t.loss, remedy)
	}
	a.Services = slices.Clone(a.Services)
	web := &a.Services[slices.IndexFunc(a.Services, isHTTP)]
	web.Routes = t.routes
	if t.isClosed && len(t.routes) > 0 {
		web.Exposure = app.Closed
	}
}
