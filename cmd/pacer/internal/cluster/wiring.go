// Package cluster turns the flags that name Marathon, ZooKeeper, Bamboo and HAProxy into clients of them,
// plugged together for the reconciler. It knows no command, and prints no result.
package cluster

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/bamboo"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/dataplane"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/reconcile/runtimeapi"
	"github.com/pacer/pacer/zkhealth"
)

// Flags are shared by every command that compares Marathon with HAProxy.
type Flags struct {
	Marathon MarathonFlags `embed:"" group:"Marathon"`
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
	isPercentage := f.GuardPercent >= 0 && f.GuardPercent <= 100
	if !isPercentage || f.GuardServers < 1 || f.GuardWindow < 0 || f.GuardConfirm < 0 {
		return reconcile.Guard{}, console.Usagef("--guard-percent must be from 0 to 100, --guard-servers at least 1, and the guard's durations not negative")
	}
	return reconcile.Guard{MinServers: f.GuardServers, Fraction: f.GuardPercent / 100, Window: f.GuardWindow, Confirm: f.GuardConfirm}, nil
}

// Wiring is what the flags describe, plugged together. It has made no connection yet.
type Wiring struct {
	reconcile.Config
	// Client is nil if the apps come from a file.
	Client *marathon.Client
	// Ensemble has no hosts unless --zk is given.
	Ensemble zkhealth.Ensemble
	Monitor  *zkhealth.Monitor
	// bamboo and BambooAPI are nil unless Bamboo's rules are served.
	bamboo    *bamboo.Source
	BambooAPI http.Handler
	// Statsd and StatsdPrefix are what Bamboo's own configuration names, if anything.
	Statsd, StatsdPrefix string
}

// Wire plugs in an empty HAProxy if the flags name none. The caller must close the wiring.
func (f *Flags) Wire(term *console.Terminal) (w *Wiring, err error) {
	w = &Wiring{Config: reconcile.Config{CertDir: f.HAProxy.CertDir, CADir: f.HAProxy.CADir, DefaultCert: f.HAProxy.DefaultCert, Progress: term.Progress()}}
	if err = f.adoptBambooConfig(w); err != nil {
		return nil, err
	}
	if len(f.Marathon.Marathon) == 0 {
		return nil, console.Usagef("--marathon is missing: give Marathon's URL, such as http://marathon.mesos:8080")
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
	if err = f.ZK.wire(w, term); err != nil {
		return nil, err
	}
	w.Liveness = w.Monitor

	open := func(options marathon.Options) (source app.Source, err error) {
		source, w.Client, err = f.Marathon.Open(term, options, &f.ZK.ZKAccessFlags)
		return source, err
	}
	w.Groups, w.Selection = f.groups(), f.selection()
	if f.Bamboo.Bamboo == "" {
		w.Source, err = open(f.Marathon.Options())
	} else if w.bamboo, err = f.bambooSource(term, open); err == nil {
		w.Source, w.BambooAPI = w.bamboo, w.bamboo.API()
	}
	if err != nil {
		return nil, err
	}
	return w, nil
}

// groups returns those that are served. It is empty if all are.
func (f *Flags) groups() []string {
	groups := f.Marathon.Options().Groups
	if len(groups) == 0 && f.Bamboo.Bamboo == "" {
		return []string{app.DefaultGroup}
	}
	return groups
}

// selection completes the message "12 apps read, none ...".
func (f *Flags) selection() string {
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

// Close ends the connections to Marathon and to Bamboo's rules.
func (w *Wiring) Close() {
	if w.bamboo != nil {
		w.bamboo.Close()
	}
	if w.Client != nil {
		w.Client.Close()
	}
}

type haproxyFlags struct {
	HAProxy     []string `name:"haproxy" placeholder:"ADDR" help:"unix:///path or a bare path, tcp://host:port, or http(s)://host:port for the Data Plane API. Repeat it for several."`
	CertDir     string   `placeholder:"DIR" help:"Keep HAProxy's certificates in step with the *.pem, *.crt and *.cer files here."`
	DefaultCert string   `placeholder:"NAME" help:"The file of --cert-dir that renews the default certificate. \"pacer config\" needs it too."`
	CADir       string   `name:"ca-dir" placeholder:"DIR" help:"Folder of the authorities that apps name, to verify their clients or their tasks."`

	HAProxyUser         string `name:"haproxy-user" help:"User of the Data Plane API, if the URL names none."`
	HAProxyPassword     string `name:"haproxy-password" help:"Its password. Prefer the variable, or the file."`
	HAProxyPasswordFile string `name:"haproxy-password-file" placeholder:"FILE" help:"File with the password."`
	HAProxyCA           string `name:"haproxy-ca" placeholder:"FILE" help:"Certificate authority to trust instead of the system's."`
	HAProxyCert         string `name:"haproxy-cert" placeholder:"FILE" help:"Client certificate for the Data Plane API."`
	HAProxyKey          string `name:"haproxy-key" placeholder:"FILE" help:"Its private key, if that is in another file."`
}

// NeedHAProxy fails unless the flags name an HAProxy.
func (f *Flags) NeedHAProxy() error {
	if len(f.HAProxy.HAProxy) == 0 {
		return console.Usagef("--haproxy is missing: give HAProxy's socket, such as /run/haproxy/admin.sock, or the URL of its Data Plane API")
	}
	return nil
}

func (f *haproxyFlags) targets(term *console.Terminal) ([]haproxy.Target, error) {
	var targets []haproxy.Target
	for _, address := range f.HAProxy {
		target, err := f.target(term, address)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(targets, func(other haproxy.Target) bool { return other.String() == target.String() }) {
			return nil, console.Usagef("--haproxy names %s twice: give each HAProxy once", target)
		}
		targets = append(targets, target)
	}
	return targets, nil
}

func (f *haproxyFlags) target(term *console.Terminal, address string) (target haproxy.Target, err error) {
	if !hasScheme(address) && bareLogin.MatchString(address) {
		return nil, console.Usagef("--haproxy has a password but no scheme: begin the Data Plane API's URL with http:// or https://")
	}
	if !hasScheme(address, "http", "https") {
		target, err = runtimeapi.New(address)
	} else {
		config := dataplane.Config{URL: address, User: f.HAProxyUser, Log: term.Log}
		if config.Password, err = Secret(f.HAProxyPassword, f.HAProxyPasswordFile); err != nil {
			return nil, err
		}
		if config.TLS, err = tlsConfig(f.HAProxyCA, f.HAProxyCert, f.HAProxyKey); err != nil {
			return nil, err
		}
		target, err = dataplane.New(config)
	}
	if err != nil {
		return nil, console.Usagef("--haproxy: %w", err)
	}
	return target, nil
}

// Survey is a plan with all that was learnt in making it.
type Survey struct {
	*reconcile.Reconciler
	Results []reconcile.Result
	// Listed are the apps that were read, and SourceErr is why they could not be.
	Listed     []app.App
	SourceErr  error
	TrafficErr error
	// ByBamboo is set if Bamboo's rules choose the apps, and not their labels.
	ByBamboo bool
}

// Survey changes nothing. It reads every HAProxy even if the apps cannot be read: see SourceErr.
func (w *Wiring) Survey(ctx context.Context) (s Survey, err error) {
	config := w.Config
	config.Source, s.ByBamboo = surveyedSource{w.Source, &s}, w.bamboo != nil
	if s.Reconciler, err = reconcile.New(config); err != nil {
		return s, console.UsageError{Err: err}
	}
	if s.Results, err = s.Plan(ctx); err == nil {
		s.TrafficErr = s.ReadTraffic(ctx)
	}
	return s, err
}

// HowToBeServed is advice for an app that has no service.
func HowToBeServed(byBamboo bool) string {
	if byBamboo {
		return "with --bamboo, an app needs a first port that is TCP, and must be in --group if that is given. Pods are not served"
	}
	return "an app needs a TCP port that is not turned off, and a HAPROXY_GROUP label that matches --group (by default, external). " +
		"A pod also needs HAPROXY_{n}_PORT. With --strict-mode, a port needs HAPROXY_{n}_ENABLED=true"
}

// surveyedSource keeps the outcome of the one list that a plan reads.
type surveyedSource struct {
	app.Source
	survey *Survey
}

func (s surveyedSource) Apps(ctx context.Context) (app.List, error) {
	list, err := s.Source.Apps(ctx)
	s.survey.Listed, s.survey.SourceErr = list.Apps, cmp.Or(err, list.PodsFailure())
	list.MayHaveNoPods = true // The failure is the source's, and not that of each HAProxy.
	return list, nil
}
