package doctor

import (
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

// checkFolder says what a reload would do. The folder is nil if pacer keeps none for this HAProxy.
func (c *checklist) checkFolder(folder *haproxy.Folder, isFilled bool) {
	const check = "warm folder"
	switch {
	case folder == nil:
		c.note(check, Skipped, "pacer keeps none from here", "")
		return
	case folder.Error != "":
		c.note(check, Warned, "a new HAProxy would start out of date", folder.Error)
	case !isFilled:
		c.note(check, Skipped, "HAProxy has not been filled yet", "")
	case !layout.IsWarm(folder.Dir):
		c.note(check, Warned, "an HAProxy that starts from "+folder.Dir+" lacks some apps or certificates until pacer has filled it",
			`start "pacer run", and move any backends of apps from *.cfg files to *.declared files`)
	default:
		c.note(check, Passed, "an HAProxy that starts from "+folder.Dir+" serves at once", "")
	}
	if len(folder.PendingReload) > 0 {
		c.note("reload", Warned, folder.DescribePending(), `check the folder with "haproxy -c", and reload HAProxy`)
	}
}
