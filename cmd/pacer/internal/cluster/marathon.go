package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/reconcile/app"
)

// SelectionFlags say which apps are served, and how their tasks are reached.
type SelectionFlags struct {
	Group         []string       `help:"Serve apps with this HAPROXY_GROUP. Repeat it, or give * for all apps. The default is external, or * with --bamboo."`
	StrictMode    bool           `help:"Serve only ports that have HAPROXY_{n}_ENABLED=true."`
	ThroughAgent  bool           `help:"Reach ports on a container network by their host port, where they have one."`
	AllowUpstream []addressRange `placeholder:"CIDR" help:"Let an app's server line lead to a fixed address in this range. Repeat it for several."`
}

// MarathonFlags say where the apps come from.
type MarathonFlags struct {
	Marathon []string `sep:"none" placeholder:"URL|FILE|-" help:"Marathon's URLs (commas or repeats), zk://hosts/path, or a saved /v2/apps reply."`
	SelectionFlags

	MarathonUser               string        `help:"User for basic authentication."`
	MarathonPassword           string        `help:"Its password. Prefer the variable, or the file."`
	MarathonPasswordFile       string        `placeholder:"FILE" help:"File with the password."`
	MarathonToken              string        `help:"DC/OS token. Prefer the variable, or the file."`
	MarathonTokenFile          string        `placeholder:"FILE" help:"File with the DC/OS token, read anew for each request."`
	MarathonServiceAccount     string        `env:"PACER_MARATHON_SERVICE_ACCOUNT,DCOS_SERVICE_ACCOUNT_CREDENTIAL" placeholder:"JSON" help:"DC/OS service account secret. Prefer a variable, or the file."`
	MarathonServiceAccountFile string        `placeholder:"FILE" help:"File with the DC/OS service account secret."`
	MarathonCA                 string        `name:"marathon-ca" placeholder:"FILE" help:"Certificate authority to trust instead of the system's."`
	MarathonTimeout            time.Duration `default:"10s" help:"How long a node may be silent before the next is tried."`
}

// addressRange is a flag's range of addresses, or one address.
type addressRange netip.Prefix

func (r *addressRange) UnmarshalText(text []byte) error {
	cidr := strings.TrimSpace(string(text))
	prefix, err := netip.ParsePrefix(cidr)
	if addr, notAddress := netip.ParseAddr(cidr); notAddress == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is not a range of addresses: write one like 10.0.0.0/8", text)
	}
	*r = addressRange(prefix.Masked())
	return nil
}

func hasScheme(address string, schemes ...string) bool {
	scheme, _, found := strings.Cut(strings.TrimSpace(address), "://")
	return found && (len(schemes) == 0 || slices.Contains(schemes, strings.ToLower(scheme)))
}

// IsSaved reports whether the apps come from a file.
func (f *MarathonFlags) IsSaved() bool { return len(f.Marathon) == 1 && !hasScheme(f.Marathon[0]) }

// Options returns the flags as package marathon takes them.
func (f *SelectionFlags) Options() marathon.Options {
	options := marathon.Options{Strict: f.StrictMode, ThroughAgent: f.ThroughAgent}
	for _, allowed := range f.AllowUpstream {
		options.AllowUpstream = append(options.AllowUpstream, netip.Prefix(allowed))
	}
	for _, group := range f.Group {
		options.Groups = append(options.Groups, strings.TrimSpace(group))
	}
	return options
}

// Open returns the source of the apps. Unless that is a file, it is also the client, which the caller must close.
func (f *MarathonFlags) Open(term *console.Terminal, options marathon.Options, zk *ZKAccessFlags) (source app.Source, client *marathon.Client, err error) {
	if f.IsSaved() {
		source, err = f.saved(term, options)
		return source, nil, err
	}
	client, err = f.client(term, options, zk)
	return client, client, err
}

func (f *MarathonFlags) saved(term *console.Terminal, options marathon.Options) (app.Source, error) {
	name := f.Marathon[0]
	if name == "-" {
		return marathon.Saved("standard input", term.Stdin, options)
	}
	if bareLogin.MatchString(name) {
		return nil, console.Usagef("--marathon has a password but no scheme: begin it with http://, https:// or zk://")
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("%w: --marathon takes a URL that begins with http://, https:// or zk://, or a saved reply", err)
	}
	defer file.Close()
	return marathon.Saved(name, file, options)
}

func (f *MarathonFlags) client(term *console.Terminal, options marathon.Options, zk *ZKAccessFlags) (*marathon.Client, error) {
	config := marathon.Config{Options: options, User: f.MarathonUser, Timeout: f.MarathonTimeout, Log: term.Log}
	for _, value := range f.Marathon {
		if !hasScheme(value, "zk") {
			config.URLs = append(config.URLs, strings.FieldsFunc(value, func(char rune) bool { return char == ',' || unicode.IsSpace(char) })...)
			continue
		}
		ensemble, err := zk.Ensemble("--marathon", value)
		if err != nil {
			return nil, err
		}
		config.Discover = ensemble.FindMarathon
	}

	var err error
	if config.Password, err = Secret(f.MarathonPassword, f.MarathonPasswordFile); err != nil {
		return nil, err
	}
	account, err := Secret(f.MarathonServiceAccount, f.MarathonServiceAccountFile)
	if err != nil {
		return nil, err
	}
	if account != "" {
		config.ServiceAccount = []byte(account)
	}
	if f.MarathonToken != "" || f.MarathonTokenFile != "" {
		config.Token = func() (string, error) { return Secret(f.MarathonToken, f.MarathonTokenFile) }
	}
	if config.TLS, err = tlsConfig(f.MarathonCA, "", ""); err != nil {
		return nil, err
	}
	client, err := marathon.New(config)
	if err != nil {
		return nil, console.Usagef("--marathon: %w", err)
	}
	return client, nil
}
