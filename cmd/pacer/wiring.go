package main

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/bamboo"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/zkhealth"
)

// clusterFlags are shared by every command that compares Marathon with HAProxy.
type clusterFlags struct {
	Marathon marathonFlags `embed:"" group:"Marathon"`
	HAProxy  haproxyFlags  `embed:"" group:"HAProxy"`
	ZK       zkFlags       `embed:"" group:"ZooKeeper"`
	Bamboo   bambooFlags   `embed:"" group:"Bamboo"`
	Guard    guardFlags    `embed:"" group:"Guard against mass removal"`
}

type guardFlags struct {
	GuardServers int           `default:"10" help:"The fewest servers whose removal is a mass removal."`
	GuardPercent float64       `default:"50" help:"Hold a removal of more than this percentage of the servers or certificates. 100 turns that off, and the hold of a list with no task."`
	GuardWindow  time.Duration `default:"30s" help:"Count removals together over this long."`
	GuardConfirm time.Duration `default:"30s" help:"In run, apply held removals once Marathon and ZooKeeper have confirmed them for this long."`
}

func (f guardFlags) guard() (reconcile.Guard, error) {
	if inRange := f.GuardPercent >= 0 && f.GuardPercent <= 100; !inRange || f.GuardServers < 1 || f.GuardWindow < 0 || f.GuardConfirm < 0 {
		return reconcile.Guard{}, usagef("--guard-percent must be from 0 to 100, --guard-servers at least 1, and the guard's durations not negative")
	}
	return reconcile.Guard{MinServers: f.GuardServers, Fraction: f.GuardPercent / 100, Window: f.GuardWindow, Confirm: f.GuardConfirm}, nil
}

// wiring is what the flags describe, plugged together. It has made no connection yet.
type wiring struct {
	reconcile.Config
	// client is nil if the apps come from a file.
	client  *marathon.Client
	monitor *zkhealth.Monitor
	// bamboo and bambooAPI are nil unless Bamboo's rules are served.
	bamboo    *bamboo.Source
	bambooAPI http.Handler
	// statsd and statsdPrefix are what Bamboo's own configuration names, if anything.
	statsd, statsdPrefix string
}

// wire compares with an empty HAProxy if the flags name none. The caller must close the wiring.
func (f *clusterFlags) wire(term *terminal) (w *wiring, err error) {
	w = &wiring{Config: reconcile.Config{CertDir: f.HAProxy.CertDir, DefaultCert: f.HAProxy.DefaultCert, Progress: term.progress()}}
	if err = f.adoptBambooConfig(w); err != nil {
		return nil, err
	}
	if len(f.Marathon.Marathon) == 0 {
		return nil, usagef("--marathon is missing: give Marathon's URL, such as http://marathon.mesos:8080")
	}
	if w.Guard, err = f.Guard.guard(); err != nil {
		return nil, err
	}
	if w.Targets, err = f.HAProxy.targets(term); err != nil {
		return nil, err
	}
	if len(w.Targets) == 0 {
		w.Targets = append(w.Targets, layout.Empty())
	}
	if w.monitor, err = f.ZK.monitor(term); err != nil {
		return nil, err
	}
	w.Liveness = w.monitor

	open := func(options marathon.Options) (source reconcile.Source, err error) {
		source, w.client, err = f.Marathon.open(term, options, &f.ZK.zkAccessFlags)
		return source, err
	}
	w.Groups, w.Selection = f.groups(), f.selection()
	if f.Bamboo.Bamboo == "" {
		w.Source, err = open(f.Marathon.options())
	} else if w.bamboo, err = f.bambooSource(term, open); err == nil {
		w.Source, w.bambooAPI = w.bamboo, w.bamboo.API()
	}
	if err != nil {
		return nil, err
	}
	return w, nil
}

// groups returns those that are served. It is empty if all are.
func (f *clusterFlags) groups() []string {
	groups := f.Marathon.options().Groups
	if len(groups) == 0 && f.Bamboo.Bamboo == "" {
		return []string{reconcile.DefaultGroup}
	}
	return groups
}

// selection completes the message "12 apps read, none ...".
func (f *clusterFlags) selection() string {
	groups := f.groups()
	switch inGroup := "in group " + strings.Join(groups, " or "); {
	case len(groups) == 0 || slices.Contains(groups, "*"):
		return "with a port to serve"
	case f.Marathon.StrictMode && f.Bamboo.Bamboo == "":
		return inGroup + " with HAPROXY_{n}_ENABLED"
	default:
		return inGroup
	}
}

func (w *wiring) close() {
	if w.bamboo != nil {
		w.bamboo.Close()
	}
	if w.client != nil {
		w.client.Close()
	}
}

func (f *clusterFlags) needHAProxy() error {
	if len(f.HAProxy.HAProxy) == 0 {
		return usagef("--haproxy is missing: give HAProxy's socket, such as %s, or the URL of its Data Plane API", defaultSocket)
	}
	return nil
}
