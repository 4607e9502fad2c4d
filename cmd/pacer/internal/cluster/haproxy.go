package cluster

import (
	"slices"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile/dataplane"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

type haproxyFlags struct {
	HAProxy     []string `name:"haproxy" placeholder:"ADDR" help:"unix:///path or a bare path, tcp://host:port, or http(s)://host:port for the Data Plane API. Repeat it for several."`
	CertDir     string   `placeholder:"DIR" help:"Keep HAProxy's certificates in step with the *.pem, *.crt and *.cer files here."`
	DefaultCert string   `placeholder:"NAME" help:"The file of --cert-dir that renews the default certificate. \"pacer config\" needs it too."`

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
