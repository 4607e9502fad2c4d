package bamboo

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/route"
)

const (
	tcpPortVariable = "BAMBOO_TCP_PORT"
	// ruleLabel stands for the rule among an app's labels.
	ruleLabel = "Bamboo rule"
)

// services returns what Bamboo's template makes of an app, but for the routes of its HTTP service.
func services(outline marathon.Outline) reconcile.App {
	app := reconcile.App{ID: outline.ID}
	if !outline.Servable {
		return app
	}
	app.Services = []reconcile.Service{{
		Name:       reconcile.ServiceName(app.ID, outline.ServicePort),
		Profile:    reconcile.Profile{Mode: reconcile.HTTP, Balance: reconcile.LeastConn},
		TLSToTasks: outline.CheckProtocol == "HTTPS",
		NoLabels:   true,
	}}
	text := strings.TrimSpace(outline.Env[tcpPortVariable])
	if text == "" {
		return app
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		report(&app, BadTCPPort, "the variable %s is not a port, so the app has no TCP listener: write a whole number from 1 to 65535", tcpPortVariable)
		return app
	}
	name := reconcile.ServiceName(app.ID, uint16(port))
	if name == app.Services[0].Name {
		name = reconcile.ServiceName(app.ID, 0)
	}
	app.Services = append(app.Services, reconcile.Service{
		Name:     name,
		Profile:  reconcile.Profile{Mode: reconcile.TCP, Balance: reconcile.RoundRobin},
		Routes:   []route.Route{route.ForPort(netip.Addr{}, uint16(port), false)},
		NoLabels: true,
	})
	app.Labels = []reconcile.Label{{Key: tcpPortVariable, Value: text, Effect: "forwards this TCP port to the app's first port"}}
	return app
}

func report(app *reconcile.App, code reconcile.Code, format string, args ...any) {
	app.Problems = append(slices.Clip(app.Problems), reconcile.Problem{App: app.ID, Code: code, Message: fmt.Sprintf(format, args...)})
}

func isHTTP(s reconcile.Service) bool { return s.Profile.Mode == reconcile.HTTP }

func explainRule(app *reconcile.App, acl, effect string) {
	app.Labels = slices.Concat([]reconcile.Label{{Key: ruleLabel, Value: acl, Effect: effect}}, app.Labels)
}

// applyACL gives the app's HTTP service the routes of an ACL. It copies whatever it changes.
func applyACL(app *reconcile.App, acl, origin string) {
	const remedy = `store one like "hdr(host) -i shop.example.com" or "path_beg -i /shop"`
	t := translate(acl)
	switch {
	case t.loss == nil:
		explainRule(app, trim(acl), origin+" routes the app's first port")
	case len(t.routes) == 0 || t.isClosed:
		// It may compare a header with a secret.
		explainRule(app, "", "none: "+t.loss.Error())
		outcome := "another app's route may take its requests"
		if len(t.routes) > 0 {
			outcome = t.routes[0].String() + " answers 503"
		}
		report(app, RuleUntranslatable, "%s cannot be translated (%v), so no host or path leads to the app, and %s: if the rule keeps clients out, enforce that in a declared backend first; then %s",
			origin, t.loss, outcome, remedy)
	default:
		explainRule(app, trim(acl), "routes only in part: "+t.loss.Error())
		report(app, RuleNarrowed, "%s matches fewer requests than in Bamboo (%v): check its routes with \"pacer explain\", and %s", origin, t.loss, remedy)
	}
	app.Services = slices.Clone(app.Services)
	web := &app.Services[slices.IndexFunc(app.Services, isHTTP)]
	if web.Routes = t.routes; t.isClosed && len(t.routes) > 0 {
		web.Exposure = reconcile.Closed
	}
}
