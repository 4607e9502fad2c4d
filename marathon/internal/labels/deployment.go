package labels

import (
	"cmp"
	"errors"
	"math"
	"strings"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// deploymentGroup returns the id of the workload's deployment group, valid or not, or "" if it has none.
func deploymentGroup(w *workload.Workload) string {
	return workload.AbsoluteID(strings.TrimSpace(string(w.Labels[labelDeployment])))
}

func (a *appLabels) readDeployment() {
	labels := a.byPort[wholeApp]
	group := labels[labelDeployment]
	if group.text() == "" {
		for _, name := range []string{labelShare, policy.Canary.Label, policy.Canary.SecondLabel} {
			if l := labels[name]; l != nil {
				a.reject(l, "it is ignored", "give the apps that share traffic the same "+labelDeployment)
			}
		}
		for _, name := range []string{labelDeployment, labelStartedAt, labelTargetInstances, labelNewInstances} {
			if l := labels[name]; l != nil {
				l.effect = "none: the app has no deployment group"
			}
		}
		return
	}
	if !canNameBackend(workload.AbsoluteID(group.text())) {
		a.closed = true
		a.reject(group, "the app is not served", "begin it with a letter or digit, and use only those and / . _ -")
		return
	}
	a.name = workload.AbsoluteID(group.text())
	a.deployment = &app.Deployment{ScaledAt: a.ScaledAt, LaunchedAt: a.LaunchedAt(), DefinedAt: a.Definition.Since, Instances: a.Instances}
	a.deployment.StartedAt, _ = read(a, labels[labelStartedAt], parseTime)
	target, hasTarget := read(a, labels[labelTargetInstances], wholeNumber(0, math.MaxInt32))
	a.deployment.TargetInstances = target
	if stepwise := labels[labelNewInstances]; stepwise != nil {
		a.deployment.Stepwise = true
		if !hasTarget {
			// A target of zero would drain old tasks before new ones can replace them.
			a.deployment.TargetInstances = a.Instances
			a.reject(stepwise, "the app's own instance count is the target", "set "+labelTargetInstances)
		}
	}
	if share, ok := read(a, labels[labelShare], wholeNumber(0, 1_000_000)); ok {
		a.deployment.Share = &share
	}
	a.readCanaryChoice()
	a.deployment.DefinedShare = a.deployment.Share
}

// readCanaryChoice gives a canary that names no share none. It would otherwise take over its group, as in a blue/green deployment.
func (a *appLabels) readCanaryChoice() {
	labels, d := a.byPort[wholeApp], a.deployment
	header, cookie := labels[policy.Canary.Label], labels[policy.Canary.SecondLabel]
	if header.text()+cookie.text() == "" {
		return
	}
	d.Share = cmp.Or(d.Share, new(0))
	setting, err := policy.Canary.Parse(header.text(), policy.Port{Second: cookie.text()})
	switch _, isInCookie := errors.AsType[policy.InSecondLabel](err); {
	case isInCookie:
		a.reject(cookie, "no request can choose the app", err)
	case err != nil:
		a.reject(header, "no request can choose the app", err)
	default:
		d.ChosenBy = setting
	}
}
