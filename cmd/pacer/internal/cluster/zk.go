package cluster

import (
	"cmp"
	"crypto/tls"
	"strings"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/zkhealth"
)

type zkFlags struct {
	ZK            string        `name:"zk" placeholder:"URL" help:"ZooKeeper's servers. While they have no quorum, missing tasks are not removed: zk://[user:password@]hosts[/chroot]."`
	ZKGrace       time.Duration `name:"zk-grace" default:"60s" help:"Keep missing tasks for this long after the quorum returns."`
	ZKPatience    time.Duration `name:"zk-patience" default:"5m" help:"Keep missing tasks for this long while no member can be reached."`
	ZKServicePort uint16        `name:"zk-service-port" placeholder:"PORT" help:"Serve the ensemble's serving members on this service port."`
	ZKAccessFlags
}

// ZKAccessFlags apply to every ensemble that a command names.
type ZKAccessFlags struct {
	ZKPasswordFile string `name:"zk-password-file" placeholder:"FILE" help:"File with the password of the URL's user."`
	ZKTLSFlags
}

// ZKTLSFlags say how to speak TLS to ZooKeeper.
type ZKTLSFlags struct {
	ZKTLS        bool   `name:"zk-tls" help:"Speak TLS to ZooKeeper. The next four flags imply it."`
	ZKCA         string `name:"zk-ca" placeholder:"FILE" help:"Certificate authority to trust instead of the system's."`
	ZKCert       string `name:"zk-cert" placeholder:"FILE" help:"Client certificate."`
	ZKKey        string `name:"zk-key" placeholder:"FILE" help:"Its private key, if that is in another file."`
	ZKServerName string `name:"zk-server-name" placeholder:"NAME" help:"The name to expect in members' certificates, instead of the one in the URL."`
}

// TLS returns nil for clear text.
func (f *ZKTLSFlags) TLS() (*tls.Config, error) {
	config, err := tlsConfig(f.ZKCA, f.ZKCert, f.ZKKey)
	name := strings.TrimSpace(f.ZKServerName)
	wantsTLS := config != nil || f.ZKTLS || name != ""
	if err != nil || !wantsTLS {
		return nil, err
	}
	config = cmp.Or(config, &tls.Config{MinVersion: tls.VersionTLS12})
	config.ServerName = name
	return config, nil
}

// Ensemble reads the URL that some flag gave.
func (f *ZKAccessFlags) Ensemble(flag, url string) (zkhealth.Ensemble, error) {
	ensemble, err := zkhealth.ParseURL(url)
	if err != nil {
		return ensemble, console.Usagef("%s: %w", flag, err)
	}
	if f.ZKPasswordFile != "" {
		password, err := Secret("", f.ZKPasswordFile)
		if err != nil {
			return ensemble, err
		}
		for i := range ensemble.Logins {
			ensemble.Logins[i].Password = password
		}
	}
	ensemble.TLS, err = f.TLS()
	return ensemble, err
}

// wire gives w its ensemble and its monitor.
func (f *zkFlags) wire(w *Wiring, term *console.Terminal) (err error) {
	if f.ZK == "" && f.ZKServicePort != 0 {
		return console.Usagef("--zk-service-port needs --zk, to name the members")
	}
	if f.ZK != "" {
		if w.Ensemble, err = f.Ensemble("--zk", f.ZK); err != nil {
			return err
		}
	}
	config := zkhealth.Config{Ensemble: w.Ensemble, Grace: f.ZKGrace, Patience: f.ZKPatience, ServicePort: f.ZKServicePort, Log: term.Log}
	if w.Monitor, err = zkhealth.New(config); err != nil {
		return console.UsageError{Err: err}
	}
	return nil
}
