package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/layout"
)

// declarations returns configuration for each of an app's services that waits for a declared backend.
func declarations(apps []app.App, view reconcile.AppView, hasLayout bool) string {
	at := slices.IndexFunc(apps, func(app app.App) bool { return app.ID == view.ID })
	if at < 0 {
		return ""
	}
	services := apps[at].Services
	var sections []string
	for _, seen := range view.Services {
		// The view has only services whose name and profile are safe, and no profile for a closed one.
		needsNew := seen.WantsDeclared || !hasLayout && seen.Way != "declared"
		complaint := aboutRulesID(seen.Name, view.Problems)
		if seen.Profile == "" || !needsNew && complaint == "" {
			continue
		}
		service := services[slices.IndexFunc(services, func(service app.Service) bool { return service.Name == seen.Name })]
		// Only the plan knows whether the service has a frontend of the operator's own.
		rules, all := service.Rules.Backend, service.Rules.All
		if !hasLayout || strings.Contains(complaint, fmt.Sprintf(`line "id %d"`, all.BackendID(service.Name))) {
			rules = all
		}
		section := declaration(service, rules, labelsAwaiting(service.Name, rules, view.Labels), hasLayout)
		if complaint != "" {
			section = "# HAProxy has this backend already. Give that one the id, and any of the rules that it lacks.\n" + section
		}
		sections = append(sections, section)
	}
	return strings.Join(sections, "\n")
}

// aboutRulesID returns the message, if any, that a service's declared backend was not written for its access rules.
func aboutRulesID(service string, problems []app.Problem) string {
	for _, problem := range problems {
		if problem.Code == app.AccessNotEnforced && strings.Contains(problem.Message, "backend "+service+" ") {
			return problem.Message
		}
	}
	return ""
}

// labelsAwaiting returns the labels whose effect is left to a declared backend. A password is, if it is among the rules.
func labelsAwaiting(backend string, rules app.RuleSet, labels []app.Label) []app.Label {
	return slices.DeleteFunc(slices.Clone(labels), func(label app.Label) bool {
		isPassword := authKey.MatchString(label.Key) && slices.Contains(strings.Split(rules.Labels, ", "), label.Key)
		return label.Backend != backend && !isPassword
	})
}

var authKey = regexp.MustCompile(`^HAPROXY_\d+_AUTH$`)

// declaration copies no secret, and lets no client in where a label might have kept one out.
func declaration(service app.Service, rules app.RuleSet, labels []app.Label, hasLayout bool) string {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(console.Printable(fmt.Sprintf(format, args...)) + "\n")
	}
	name, isHTTP := service.Name, service.Profile.Mode == app.HTTP
	isAuth := func(label app.Label) bool {
		return isHTTP && authKey.MatchString(label.Key)
	}
	var auth app.Label
	if at := slices.IndexFunc(labels, isAuth); at >= 0 {
		auth = labels[at]
	}
	hasAuth := auth.Key != ""
	labels = slices.DeleteFunc(labels, isAuth)

	if hasAuth {
		line("userlist %s", name)
		line("    # Nobody gets in until you put the hash from the _AUTH label in the next line, and take off its #.")
		line("    # user %s password HASH", cmp.Or(auth.User, "NAME"))
		line("")
	}
	if hasLayout {
		line("backend %s from %s", name, layout.Section(service.Profile))
	} else {
		line("backend %s", name)
		line("    mode %s", service.Profile.Mode)
		line("    balance %s", service.Profile.Balance)
	}
	if id := rules.BackendID(name); id != 0 {
		line("    # The id says that this backend enforces %s. A changed rule needs a new id.", rules.Labels)
		line("    id %d", id)
	}
	if hasAuth {
		line("    http-request auth realm %q unless { http_auth(%s) }", cmp.Or(auth.Realm, name), name)
	}
	for _, label := range labels {
		line("    # Add what %.100q does.", label.Key)
	}
	mustEnforce := slices.ContainsFunc(labels, func(label app.Label) bool { return label.Restricts })
	if rules != service.Rules.Backend && rules.Labels != auth.Key {
		line("    # Add the app's other rules, such as an allow list or TLS, here or to your frontend. That does not read pacer's maps.")
		mustEnforce = true
	}
	if mustEnforce || service.Exposure == app.DeclaredOnly && !hasAuth {
		line("    # The next line turns every client away. Remove it once the app's access rules are above.")
		if isHTTP {
			line("    http-request deny")
		} else {
			line("    tcp-request content reject")
		}
	}
	return text.String()
}
