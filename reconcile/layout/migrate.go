package layout

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// Formats 1 and 2 are stored data. The files named migrate*.go bring their state to the present format.

// olderFactsFile is their factsFile. A pacer of their time saves nothing in a folder that lacks it, so one that is
// left running cannot spoil the new state.
const olderFactsFile = "pacer-layout.map"

// Their tables that the present format lacks.
const (
	olderServices haproxy.Table = "services"
	olderAllow    haproxy.Table = "allow"
)

var olderTables = []haproxy.Table{olderServices, olderAllow}

// ReadOlder returns all that an HAProxy has if it runs an older format, and else nil.
func ReadOlder(ctx context.Context, target haproxy.Target) (*haproxy.State, error) {
	session, err := target.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	state, err := session.Read(ctx, haproxy.Query{Entries: []haproxy.Key{formatKey}})
	if err != nil || !haproxy.IsOlderFormat(state.Entries[formatKey]) {
		return nil, err
	}
	state, err = session.Read(ctx, haproxy.Query{All: true, OtherTables: olderTables})
	if err != nil {
		return nil, err
	}
	return &state, nil
}

var formatKey = haproxy.Layout.Key(formatFact)

// migrate gives a folder's state the present format. What the running HAProxy has replaces it, as the folder
// need not have been kept warm.
func (c Config) migrate(dir string, s *state) error {
	snapshot := &haproxy.Snapshot{Backends: s.savedBackends(), Certificates: s.offered}
	switch {
	case c.Running != nil:
		snapshot.Entries = migrateEntries(c.Running.Entries, c.Running.Backends)
		snapshot.Backends = runningBackends(c.Running, snapshot.Backends)
		snapshot.Certificates = runningCertificates(c.Running, s.offered)
	case exists(filepath.Join(dir, Map(olderServices))):
		entries := map[haproxy.Key]string{}
		for _, table := range slices.Concat(haproxy.Tables(), olderTables) {
			text, err := os.ReadFile(filepath.Join(dir, Map(table)))
			if err != nil && !os.IsNotExist(err) {
				return err
			}
			for key, value := range parseMap(string(text)) {
				entries[table.Key(key)] = value
			}
		}
		snapshot.Entries = migrateEntries(entries, nil)
	default:
		return nil
	}
	delete(snapshot.Entries, entry.BehindKey) // No pacer is running that a new process could wait for.
	numberServers(snapshot)
	s.takeWhole(snapshot)
	return nil
}

// runningCertificates keeps the saved ones if HAProxy has none of pacer's.
func runningCertificates(running *haproxy.State, saved []haproxy.Certificate) (offered []haproxy.Certificate) {
	for _, certificate := range running.Certificates {
		name := certificate.Name
		if strings.HasPrefix(name, certs.Prefix) {
			offered = append(offered, haproxy.FindCertificate(saved, name))
		}
	}
	if offered == nil {
		return saved
	}
	return offered
}

// checkNothingIsLost refuses an upgrade after which a reload would fail requests that HAProxy serves now.
func (c Config) checkNothingIsLost(dir string, saved content) error {
	if c.Running == nil {
		return nil
	}
	if empty := saved.startingEmpty(); len(empty) > 0 {
		advice := "move each into a *.declared file, which pacer can fill"
		if len(saved.problems) > 0 {
			advice = saved.problems[0].Message
		}
		return fmt.Errorf("nothing was changed, because the new HAProxy would start with no server in %.300s: %s", strings.Join(empty, ", "), advice)
	}
	for _, certificate := range saved.offered {
		if certificate.PEM == nil && !exists(filepath.Join(dir, certificate.Name)) {
			return fmt.Errorf("nothing was changed, because only the running HAProxy has the certificate %s: add the --cert-dir that \"pacer run\" has", certificate.Name)
		}
	}
	return nil
}

// Preview is a target that reads an HAProxy of an older format as if it had been upgraded. It is for plans alone.
type Preview struct {
	haproxy.Target
	format string
}

// Problem says that an upgrade is needed, if the last read has shown that.
func (p *Preview) Problem() (problem app.Problem, isOlder bool) {
	return app.Problemf("", app.UpgradeNeeded,
		"HAProxy runs a configuration of format %s, which this pacer does not change, so this plan is for after its upgrade: %s", p.format, app.HowToUpgrade), p.format != ""
}

// Connect implements [haproxy.Target].
func (p *Preview) Connect(ctx context.Context) (haproxy.Session, error) {
	session, err := p.Target.Connect(ctx)
	return previewSession{session, p}, err
}

type previewSession struct {
	haproxy.Session
	preview *Preview
}

func (s previewSession) Read(ctx context.Context, query haproxy.Query) (haproxy.State, error) {
	query.OtherTables = olderTables
	state, err := s.Session.Read(ctx, query)
	if format := state.Entries[formatKey]; haproxy.IsOlderFormat(format) {
		s.preview.format, state.Entries = format, migrateEntries(state.Entries, state.Backends)
	}
	return state, err
}
