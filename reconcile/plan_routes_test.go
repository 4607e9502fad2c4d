package reconcile

import "testing"

func TestAnAllowListWithNoBackendKeepsItsRouteFromARival(t *testing.T) {
	h := newFake(true, 0)
	h.can.AddOptions = false
	unserved := appAt(0, "/", func(s *Service) {
		withAllowList(s)
		s.Options.SendProxy = 2
	})
	if forceApply(t, h, unserved, appAt(1, "/", nil)); h.answer("/") != "503" {
		t.Errorf("a stranger gets %s", h.answer("/"))
	}
}
