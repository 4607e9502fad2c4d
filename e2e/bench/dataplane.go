package main

import "github.com/pacer/pacer/e2e/internal/dataplaneapi"

// measureDataPlane counts the requests of a fill, and then times single changes.
func measureDataPlane(s *scene) error {
	p, err := s.emptyProxy(s.spareFlags()...)
	if err != nil {
		return err
	}
	releases := dataplaneapi.Releases()
	release := releases[len(releases)-1]
	api, err := dataplaneapi.Start(dataplaneapi.Options{Release: release, Socket: p.Socket()})
	if err != nil {
		return err
	}
	s.onClose(api.Close)
	c := &contender{name: "pacer, with a stand-in for " + release, cluster: s.newCluster(), proxies: []*proxy{p}}
	if err := s.runPacer(reconcileArgs(c.cluster, api.Address())...); err != nil {
		return err
	}
	s.row(dataPlaneFillRow).series(requestsName, count).add(float64(len(api.Requests())) / float64(s.size.tasks()))
	if err := p.confirmTotal(s.size.tasks()); err != nil {
		return err
	}
	if err := s.launchPacer(c, "--haproxy", api.Address()); err != nil {
		return err
	}
	return interleave(c.adding(s.share(3), s.row(dataPlaneRow)))
}
