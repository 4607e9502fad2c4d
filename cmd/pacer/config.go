package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

const defaultSpares = 256

type configCmd struct {
	HAProxyVersion  string         `name:"haproxy-version" placeholder:"3.4" help:"The HAProxy that will run it: 2.6 or later. Required, except with --update."`
	Out             string         `required:"" unrecorded:"" placeholder:"DIR" help:"Folder to write. Give \"haproxy -f\" its full path."`
	Socket          string         `default:"/run/haproxy/admin.sock" placeholder:"PATH" help:"Where HAProxy makes its admin socket (default ${default})."`
	User            string         `placeholder:"USER[:GROUP]" help:"Who an HAProxy started by root runs as, and who owns the socket."`
	RequestLog      string         `placeholder:"TARGET" help:"Have HAProxy log requests: to stdout, a syslog socket such as /dev/log, or host:port."`
	Bind            []string       `placeholder:"ADDR" help:"Address to listen on. Repeat it for several. The default is all."`
	HTTPPort        uint16         `name:"http-port" default:"80" help:"Port for routing by host and path. 0 turns any listener off."`
	HTTPSPort       uint16         `name:"https-port" default:"443" help:"The same over TLS."`
	AppIDPort       uint16         `name:"app-id-port" default:"9091" help:"Port for routing by X-Marathon-App-Id."`
	StatsPort       uint16         `default:"9090" help:"Port for HAProxy's statistics, metrics and health check."`
	ServicePorts    string         `default:"10000-10100" help:"Service ports to listen on: ports and ranges, separated by commas."`
	SpareBackends   *int           `placeholder:"N" help:"Spare backends for each plain profile; rarer ones get an eighth. The default is 256, or 0 where pacer can make backends."`
	SpareProfile    map[string]int `placeholder:"PROFILE=N" mapsep:"," help:"Spare backends for one profile, as in http-leastconn=256."`
	Dataplane       bool           `help:"Write for the Data Plane API, which needs spare backends on any HAProxy."`
	CertDir         string         `placeholder:"DIR" help:"Start with the certificates in this folder."`
	DefaultCert     string         `placeholder:"NAME" help:"The file of --cert-dir for clients that ask for no name, or for an unknown one."`
	CADir           string         `name:"ca-dir" unrecorded:"" placeholder:"DIR" help:"Check the authorities in this folder. \"pacer run\" gives them to HAProxy."`
	TrustedProxy    []string       `placeholder:"CIDR" help:"An outer balancer, whose X-Forwarded-For, -Proto and -Port are believed. Repeat it for several."`
	ProxyProtocol   bool           `help:"The trusted proxies send the PROXY header on every listener but the stats port."`
	InternalNetwork []string       `default:"127.0.0.0/8,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,::1,fc00::/7" placeholder:"CIDR" help:"Who may use the statistics and the app-id port. Repeat it for several. The default is loopback and the private ranges."`
	NoPassthrough   bool           `name:"no-tls-passthrough" default:"true" help:"End all TLS on the HTTPS port, which is the default. With =false, apps can have TLS passthrough, and each HTTPS request costs more."`
	Defaults        string         `placeholder:"FILE" help:"Lines for all of pacer's proxies, such as timeouts, error pages, a log format and retries."`
	Update          bool           `unrecorded:"" help:"Keep the flags that wrote the folder, and change only those given. The warm state is kept."`
	Force           bool           `unrecorded:"" help:"Replace an earlier configuration, and forget its flags. The warm state is kept."`
}

func (*configCmd) Help() string {
	return `The configuration names no app, so it is written once. Put sections of your own in another *.cfg file in the folder, and backends for apps in a *.declared file.

Examples:

  pacer config --haproxy-version 3.4 --out /etc/haproxy/pacer --user haproxy:haproxy
  pacer config --haproxy-version 2.6 --out ./lb --socket ./lb/admin.sock --bind 127.0.0.1 --http-port 8080 --https-port 0
  pacer config --update --out /etc/haproxy/pacer --service-ports 10000-10200`
}

func (c *configCmd) Run(ctx context.Context, parsed *kong.Context, term *console.Terminal) (err error) {
	var report configReport
	if report.dir, err = filepath.Abs(c.Out); err != nil {
		return err
	}
	flags := newRecordedFlags(parsed)
	report.earlier, report.earlierErr = layout.ReadRecord(c.Out)
	if c.Update {
		if err := c.keepEarlierFlags(flags, report.earlier, report.earlierErr); err != nil {
			return err
		}
	}
	if err := c.makePathsAbsolute(); err != nil {
		return err
	}
	config, err := c.layout()
	if err == nil {
		err = config.Validate()
	}
	if err != nil {
		return console.UsageError{Err: err}
	}
	if c.CertDir != "" {
		certificates, problems, err := reconcile.StartingCertificates(c.CertDir, c.DefaultCert)
		if err != nil {
			return err
		}
		if len(certificates) > 0 { // An empty folder, as after a lost mount, leaves the warm state its own.
			config.Certificates = certificates
		}
		warnOf(term, problems)
	}
	if c.CADir != "" {
		warnOf(term, reconcile.CheckAuthorities(c.CADir))
	}
	if config.Flags, err = flags.values(); err != nil {
		return err
	}
	if config.Overwrite && !report.isNew() {
		if config.Running, err = c.readOlderHAProxy(ctx, report.earlier, term); err != nil {
			return err
		}
	}
	problems, err := layout.Write(ctx, c.Out, config)
	if errors.Is(err, fs.ErrExist) && !config.Overwrite {
		return fmt.Errorf("%w: use --update to change some of its flags, or use --force to replace them all", err)
	} else if err != nil {
		return fmt.Errorf("writing the configuration: %w", err)
	}
	warnOf(term, problems)
	if report.written, err = layout.ReadRecord(c.Out); err != nil {
		return err
	}
	report.config = config
	return report.write(term.Stdout)
}

func warnOf(term *console.Terminal, problems []app.Problem) {
	for _, problem := range problems {
		term.Log.Warn().Str("code", string(problem.Code)).Msg(problem.Message)
	}
}

// makePathsAbsolute lets a later --update find the same files from another working directory.
func (c *configCmd) makePathsAbsolute() (err error) {
	c.Socket = strings.TrimPrefix(c.Socket, "unix://")
	for _, path := range []*string{&c.Socket, &c.CertDir, &c.Defaults} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return err
}

func (c *configCmd) layout() (config layout.Config, err error) {
	config = layout.Config{
		Log: c.RequestLog, HTTPPort: c.HTTPPort, HTTPSPort: c.HTTPSPort, AppIDPort: c.AppIDPort, StatsPort: c.StatsPort,
		Socket: c.Socket, Overwrite: c.Force || c.Update,
	}
	config.User, config.Group, _ = strings.Cut(c.User, ":")
	for text := range strings.SplitSeq(c.ServicePorts, ",") {
		ports, ok := layout.ParsePortRange(text)
		if !ok {
			return config, fmt.Errorf("--service-ports %q is not a port or a range of ports: write a list like 10000-10100,3306, or 0 for none", text)
		}
		config.ServicePorts = append(config.ServicePorts, ports)
	}
	for _, text := range c.Bind {
		if text = strings.Trim(text, " []"); text == "*" {
			config.Bind = nil
			break
		}
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return config, fmt.Errorf("--bind %q is not an IP address: write one like 127.0.0.1 or ::1, with no port", text)
		}
		config.Bind = append(config.Bind, addr)
	}
	if c.DefaultCert != "" && c.CertDir == "" {
		return config, errors.New("--default-cert names a file of --cert-dir: give that too")
	}
	config.ProxyProtocol, config.NoTLSPassthrough = c.ProxyProtocol, c.NoPassthrough
	if config.TrustedProxies, err = parseRanges("--trusted-proxy", c.TrustedProxy); err != nil {
		return config, err
	}
	if config.InternalNetworks, err = parseRanges("--internal-network", c.InternalNetwork); err != nil {
		return config, err
	}
	if c.Defaults != "" {
		text, err := cluster.ReadText(c.Defaults)
		if err == nil {
			config.DefaultsFile, err = os.Stat(c.Defaults)
		}
		if err != nil {
			return config, fmt.Errorf("--defaults: %w", err)
		}
		config.Defaults = string(text)
	}
	version := haproxy.ParseVersion(c.HAProxyVersion)
	switch {
	case c.HAProxyVersion == "":
		return config, errors.New("--haproxy-version is missing: give one like 3.4, as \"haproxy -v\" prints it")
	case version == haproxy.Version{}:
		return config, fmt.Errorf("--haproxy-version %q is not a version: write one like 3.4, as \"haproxy -v\" prints it", c.HAProxyVersion)
	case !version.AtLeast(2, 6):
		return config, fmt.Errorf("HAProxy %s cannot add servers while it runs: upgrade it to 2.6 or later", c.HAProxyVersion)
	}
	config.Line, config.Dynamic = version, version.AtLeast(3, 4) && !c.Dataplane
	config.Spares, err = c.spares(config.Dynamic)
	return config, err
}

func (c *configCmd) spares(dynamic bool) (map[app.Profile]int, error) {
	count := defaultSpares
	if c.SpareBackends != nil {
		count = *c.SpareBackends
	} else if dynamic {
		count = 0
	}
	spares, profiles := layout.Spares(count), map[string]app.Profile{}
	for profile := range spares {
		profiles[profile.String()] = profile
	}
	for name, count := range c.SpareProfile {
		profile, isKnown := profiles[strings.ToLower(strings.TrimSpace(name))]
		if !isKnown {
			return nil, fmt.Errorf("--spare-profile %q is not a profile: choose from %s", name, strings.Join(slices.Sorted(maps.Keys(profiles)), ", "))
		}
		spares[profile] = count
	}
	return spares, nil
}

func parseRanges(flag string, texts []string) (prefixes []netip.Prefix, err error) {
	for _, text := range strings.Fields(strings.Join(texts, " ")) {
		prefix, err := netip.ParsePrefix(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%s %q is not an address or a range: write one like 10.0.0.7 or 10.0.0.0/24", flag, text)
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes, nil
}
