package desired

import (
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// assignShares lets the apps that name no share split what the others leave of 100.
func assignShares(members []Member) {
	left, silent := 100, 0
	for _, m := range members {
		if m.NamesShare() {
			left -= *m.Deployment.Share
		} else {
			silent++
		}
	}
	for i, m := range members {
		if m.NamesShare() {
			members[i].Share = float64(max(*m.Deployment.Share, 0))
		} else {
			members[i].Share = float64(max(left, 0)) / float64(silent)
		}
	}
}

// assignRoles takes the apps that name a share for canaries, and the others for stable. If all name one, the stable
// app is the most senior. Any of them may then have to take over.
func assignRoles(members []Member) {
	hasSilent := slices.ContainsFunc(members, func(m Member) bool { return !m.NamesShare() })
	seniority := func(a, b Member) int { return compareSeniority(a.Deployment, b.Deployment) }
	ranked := slices.SortedFunc(slices.Values(members), seniority)
	for i := range members {
		m := &members[i]
		isMostSenior := m.App == ranked[0].App && seniority(ranked[0], ranked[1]) != 0
		m.IsCanary, m.IsReserve = m.NamesShare() && (hasSilent || !isMostSenior), !m.NamesShare() || !hasSilent
	}
}

// addCanaryChoices leads each app's header and cookie to its direct service.
func (s *Service) addCanaryChoices(group []Definition) {
	for _, def := range group {
		direct := def.DirectName(def.App)
		if direct == "" {
			continue
		}
		setting, hasRoom := s.Policies[policy.Canary.Name].WithCanary(direct, def.Deployment.ChosenBy)
		if hasRoom {
			s.Policies = s.Policies.With(policy.Canary, setting)
		} else {
			s.Problems = append(s.Problems, app.Problemf(def.App, app.OptionUnsupported,
				"the canaries of %s have too many headers and cookies, so no request can choose this one: delete some", s.Name))
		}
	}
}
