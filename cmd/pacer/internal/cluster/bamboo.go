package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/bamboo"
	"github.com/pacer/pacer/reconcile/app"
)

type bambooFlags struct {
	Bamboo       string `placeholder:"URL" help:"Serve every app as Bamboo does, by its rules at zk://hosts/path and not by labels."`
	BambooConfig string `placeholder:"FILE" help:"Take --marathon, --bamboo and StatsD from Bamboo's JSON file and variables. Flags win."`
}

func (f *Flags) bambooSource(term *console.Terminal, open func(marathon.Options) (app.Source, error)) (*bamboo.Source, error) {
	if f.Marathon.StrictMode {
		return nil, console.Usagef("--strict-mode is about labels, which --bamboo does not use: leave it out, and choose apps with --group")
	}
	ensemble, err := f.ZK.Ensemble("--bamboo", f.Bamboo.Bamboo)
	if err != nil {
		return nil, err
	}
	if ensemble.Chroot == "" {
		return nil, console.Usagef("--bamboo has no path: add Bamboo's Zookeeper.Path, as in zk://zk1:2181/marathon-haproxy/state")
	}
	return bamboo.New(bamboo.Config{Ensemble: ensemble, Open: open, Options: f.Marathon.Options(), Log: term.Log})
}

// bambooConfig is the part of Bamboo's file that still means something.
type bambooConfig struct {
	Marathon struct{ Endpoint, User, Password string }
	Bamboo   struct{ Zookeeper struct{ Host, Path string } }
	StatsD   struct {
		Enabled      bool
		Host, Prefix string
	}
}

// readBambooConfig lets a variable that is not empty win over the file, as Bamboo does.
func readBambooConfig(file string) (c bambooConfig, err error) {
	text, err := ReadText(file)
	if err != nil {
		return c, fmt.Errorf("reading --bamboo-config: %w", err)
	}
	if err := json.Unmarshal(text, &c); err != nil {
		return c, console.Usagef("--bamboo-config %s is not Bamboo's JSON file: %w", file, err)
	}
	for variable, setting := range map[string]*string{
		"MARATHON_ENDPOINT": &c.Marathon.Endpoint, "MARATHON_USER": &c.Marathon.User,
		"BAMBOO_ZK_HOST": &c.Bamboo.Zookeeper.Host, "BAMBOO_ZK_PATH": &c.Bamboo.Zookeeper.Path,
		"STATSD_HOST": &c.StatsD.Host, "STATSD_PREFIX": &c.StatsD.Prefix,
	} {
		*setting = cmp.Or(strings.TrimSpace(os.Getenv(variable)), strings.TrimSpace(*setting))
	}
	c.Marathon.Password = cmp.Or(os.Getenv("MARATHON_PASSWORD"), c.Marathon.Password)
	if enabled := strings.TrimSpace(os.Getenv("STATSD_ENABLED")); enabled != "" {
		if c.StatsD.Enabled, err = strconv.ParseBool(strings.ToLower(enabled)); err != nil {
			return c, console.Usagef("STATSD_ENABLED is %.40q: write true or false", enabled)
		}
	}
	return c, nil
}

// adoptBambooConfig fills in from --bamboo-config what no flag has set.
func (f *Flags) adoptBambooConfig(w *Wiring) error {
	file := f.Bamboo.BambooConfig
	if file == "" {
		return nil
	}
	c, err := readBambooConfig(file)
	if err != nil {
		return err
	}
	m := &f.Marathon
	if len(m.Marathon) == 0 {
		if !hasScheme(c.Marathon.Endpoint, "http", "https") {
			return console.Usagef("%s has no Marathon.Endpoint that begins with http:// or https://: set it, MARATHON_ENDPOINT or --marathon", file)
		}
		m.Marathon = []string{c.Marathon.Endpoint}
	}
	if cmp.Or(m.MarathonToken, m.MarathonTokenFile, m.MarathonServiceAccount, m.MarathonServiceAccountFile) == "" {
		// Bamboo sends a user only with a password.
		user, password := cmp.Or(m.MarathonUser, c.Marathon.User), cmp.Or(m.MarathonPassword, c.Marathon.Password)
		if user != "" && cmp.Or(password, m.MarathonPasswordFile) != "" {
			m.MarathonUser, m.MarathonPassword = user, password
		}
	}
	if zk := c.Bamboo.Zookeeper; f.Bamboo.Bamboo == "" {
		if zk.Host == "" || zk.Path == "" {
			return console.Usagef("%s lacks Bamboo.Zookeeper.Host or .Path: set them, BAMBOO_ZK_HOST and BAMBOO_ZK_PATH, or --bamboo", file)
		}
		f.Bamboo.Bamboo = "zk://" + zk.Host + "/" + strings.TrimPrefix(zk.Path, "/")
	}
	if c.StatsD.Enabled {
		w.Statsd = c.StatsD.Host
	}
	w.StatsdPrefix = c.StatsD.Prefix
	return nil
}
