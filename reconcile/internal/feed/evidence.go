package feed

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

// This file has what the catalog knows of how far the source can be believed.

// census counts apps. The last two count only those with services.
type census struct{ apps, inOwnGroup, inOtherGroup, withServices, askingForTasks, withTasks int }

func (c *census) add(a app.App, sign int) {
	count := func(counter *int, isOne bool) {
		if isOne {
			*counter += sign
		}
	}
	count(&c.apps, true)
	count(&c.inOwnGroup, a.Membership == app.InOwnGroup)
	count(&c.inOtherGroup, a.Membership == app.InOtherGroup)
	count(&c.withServices, len(a.Services) > 0)
	count(&c.askingForTasks, len(a.Services) > 0 && a.Instances > 0)
	count(&c.withTasks, slices.ContainsFunc(a.Services, func(s app.Service) bool { return app.CountLive(s.Tasks) > 0 }))
}

func (c *census) lacksTasks() bool { return c.askingForTasks > 0 && c.withTasks == 0 }

// noServices says that there are apps, and that none has a service, if that is so. Selection is as in [Settings].
func (c *census) noServices(selection string) string {
	if c.apps == 0 || c.withServices > 0 {
		return ""
	}
	if c.inOwnGroup > 0 {
		selection = "with a port to serve"
	}
	noun := map[bool]string{true: "app", false: "apps"}[c.apps == 1]
	return fmt.Sprintf("%d %s read, none %s", c.apps, noun, cmp.Or(selection, "with a service"))
}

// maxPodTries is how many lists in a row may fail to get the pods before HAProxy is filled without them.
const maxPodTries = 4

// notePods records whether a list has the pods.
func (c *catalog) notePods(list app.List) {
	c.podFailures++
	if list.PodsFailure() == nil {
		c.podFailures = 0
	}
	switch {
	case list.PodsError == nil:
		c.known.Pods, c.known.PodsError = desired.PodsListed, ""
		return
	case list.MayHaveNoPods:
		c.known.Pods = desired.PodsRefused
	case c.podFailures < maxPodTries:
		c.known.Pods = desired.PodsFailing
	default:
		c.known.Pods = desired.PodsFailed
	}
	c.known.PodsError = list.PodsError.Error()
}

// noteListFailure resets the timer that confirms held removals.
func (c *catalog) noteListFailure() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known.SteadySince, c.known.ListedAt, c.hasListFailed = time.Time{}, time.Time{}, true
}

// noteSilence records whether the source has stopped showing signs of life.
func (c *catalog) noteSilence(isSilent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isSilent = isSilent
}

// Evidence leaves the liveness's doubt to the caller. It calls meanwhile while no update can be published.
func (c *catalog) Evidence(meanwhile func(listed Sequence)) desired.Evidence {
	c.mu.Lock()
	defer c.mu.Unlock()
	meanwhile(c.listed)
	e := c.known
	e.HasList, e.NoApps = c.listed > 0, c.count.apps == 0 || c.listed > 0 && c.lastList.apps == 0
	e.IsUnread = c.hasListFailed || c.isSilent
	if e.HasList {
		e.NoServices = c.count.noServices(c.settings.Selection)
	}
	e.MatchesNoGroup = e.NoServices != "" && c.count.inOtherGroup > 0 && c.count.inOwnGroup == 0
	e.NoTasks = c.count.lacksTasks() || c.lastList.lacksTasks()
	return e
}

// doubts returns the reasons that the catalog has to disbelieve the source.
func (c *catalog) doubts() desired.Doubts { return c.Evidence(func(Sequence) {}).Doubts }
