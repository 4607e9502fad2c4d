package layout

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
)

// HAProxy reads a folder's *.cfg files in order of name, so operators' files sort after the profiles.
const (
	configFile   = "00-pacer.cfg"
	backendsLink = "90-pacer-backends.cfg"
	// frontendsLink has HAProxy read configFile again, for its second part. The template says why.
	frontendsLink = "95-pacer-frontends.cfg"
	// threadScript is named after that. Threads load it when no path is relative to the folder any more, and the
	// configuration knows no path but its own.
	threadScript = frontendsLink + ".lua"
)

// luaTemplates are the scripts that no policy has, each with the name of its template.
var luaTemplates = map[string]string{"pacer-await.lua": "await.lua.tmpl", "pacer-start.lua": "start.lua.tmpl"}

// policyAndLuaFiles names the scripts and the policies' other files, in order.
func policyAndLuaFiles() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(luaTemplates)), maps.Keys(policyFiles()))
	slices.Sort(names)
	return names
}

// luaFiles names the scripts that all threads share.
func luaFiles() []string {
	return slices.DeleteFunc(policyAndLuaFiles(), func(name string) bool { return filepath.Ext(name) != ".lua" || name == threadScript })
}

// trustedFile lists the addresses of outer balancers, and internalFile the internal networks.
const (
	trustedFile  = "pacer-trusted.list"
	internalFile = "pacer-internal.list"
)

// stateDir links to the files of the latest save.
const stateDir = "pacer-state"

// factsFile holds the layout table as the configuration has it. HAProxy reads the copy in each save, as the
// Data Plane API reaches the maps of one folder alone.
const factsFile = "pacer-facts.map"

// CertificateList is HAProxy's name for pacer's certificate list.
const CertificateList = stateDir + "/certificates.list"

// Map returns HAProxy's name for a table. It is also the file's path within the folder, so the
// folder can be mounted anywhere.
func Map(table haproxy.Table) string {
	return stateDir + "/" + string(table) + ".map"
}

const sectionPrefix = "pacer-"

// Section returns the name of the defaults section that backends of a profile are made from.
func Section(profile app.Profile) string {
	return sectionPrefix + profile.String()
}

// Write makes dir a folder that "haproxy -f dir" starts from. Unless the configuration says to
// overwrite, it fails with [fs.ErrExist] if one of its files is there already. The problems are those of
// the operator's files.
func Write(ctx context.Context, dir string, config Config) ([]app.Problem, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	for _, name := range []string{configFile, backendsLink, frontendsLink, stateDir, factsFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil && !config.Overwrite {
			return nil, fmt.Errorf("%s: %w", filepath.Join(dir, name), fs.ErrExist)
		}
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	files, err := config.render(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	folder, err := lock(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()

	saved, err := config.nextSave(ctx, dir, files)
	if err != nil {
		return nil, err
	}
	// The configuration comes after all the files that it names.
	for name, text := range files.extras {
		if err := accessIn(dir).replace(filepath.Join(dir, name), text); err != nil {
			return nil, err
		}
	}
	if err := saved.saveCertificates(dir); err != nil {
		return nil, err
	}
	if _, err := new(writer).write(dir, saved); err != nil {
		return nil, err
	}
	access := accessIn(dir).forCopyOf(config.DefaultsFile)
	err = errors.Join(
		link(filepath.Join(stateDir, backendsFile), filepath.Join(dir, backendsLink)),
		link(configFile, filepath.Join(dir, frontendsLink)),
		access.replace(filepath.Join(dir, configFile), files.text),
		access.replace(filepath.Join(dir, factsFile), renderMap(files.facts)),
	)
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(filepath.Join(dir, olderFactsFile)); err != nil {
		return nil, err
	}

	// What an earlier configuration has left does no harm if it stays.
	for _, name := range []string{trustedFile, certs.BlankName} {
		if files.extras[name] == nil {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
	if !config.hasDefaultCertificate() {
		_ = os.Remove(filepath.Join(dir, certs.DefaultName))
	}
	sweep(dir, time.Now().Add(-keepSaves), nil)
	return saved.problems, nil
}

// rendered is a configuration as files.
type rendered struct {
	text  []byte
	facts map[string]string
	// extras are the small files that the text names.
	extras map[string][]byte
}

// render takes the folder's absolute path.
func (c Config) render(dir string) (r rendered, err error) {
	if r.text, err = c.fillIn("haproxy.cfg.tmpl"); err != nil {
		return r, err
	}
	if r.extras, err = c.extraFiles(); err != nil {
		return r, err
	}
	r.facts = c.facts()
	r.facts[folderFact] = escapePath(dir)
	r.facts[configFact] = r.digest()
	for name, value := range c.Flags {
		r.facts[flagFact+name] = certs.Digest(value)
	}
	r.text, err = withRecord(r.text, c.Flags)
	return r, err
}

// digest changes with all that HAProxy reads at its start, but for the certificates and the save.
func (r rendered) digest() string {
	all := slices.Concat(r.text, r.extras[trustedFile], r.extras[internalFile])
	for _, name := range policyAndLuaFiles() {
		all = append(all, r.extras[name]...)
	}
	return certs.Digest(all)
}

// nextSave fits the folder's state to a configuration that is about to be written. It changes nothing.
func (c Config) nextSave(ctx context.Context, dir string, files rendered) (saved content, err error) {
	state, err := readState(dir)
	if err == nil {
		err = c.migrate(dir, state)
	}
	if err != nil {
		return saved, err
	}
	switch {
	case slices.ContainsFunc(state.offered, asksClients):
		// Only the apps tell which hosts ask for client certificates, so the saved lines stay.
		state.offered = append(state.offered, haproxy.FindCertificate(c.Certificates, certs.DefaultName))
	case c.Certificates != nil:
		state.offered = c.Certificates
	}
	own, _, err := listOwnFiles(dir)
	if err != nil {
		return saved, err
	}
	own = slices.DeleteFunc(own, func(f *ownFile) bool { return f.name == configFile })
	for _, f := range own {
		f.read(dir)
	}
	own = append(own, &ownFile{name: configFile, text: string(files.text)})
	slices.SortFunc(own, func(a, b *ownFile) int { return strings.Compare(a.name, b.name) })

	saved = content{state, &sources{facts: files.facts, own: own, access: accessIn(dir).forCopyOf(c.DefaultsFile)}}
	if err := saved.prepare(ctx, dir, c.Line); err != nil {
		return saved, err
	}
	return saved, c.checkNothingIsLost(dir, saved)
}

// extraFiles returns, by name, the small files that the configuration names.
func (c Config) extraFiles() (files map[string][]byte, err error) {
	files = map[string][]byte{internalFile: {}}
	for name, text := range policyFiles() {
		files[name] = []byte(text)
	}
	for name, source := range luaTemplates {
		if files[name], err = c.fillIn(source); err != nil {
			return nil, err
		}
	}
	for _, prefix := range c.InternalNetworks {
		files[internalFile] = fmt.Appendln(files[internalFile], prefix.Masked())
	}
	for _, prefix := range c.TrustedProxies {
		files[trustedFile] = fmt.Appendln(files[trustedFile], prefix.Masked())
	}
	if c.hasDefaultCertificate() {
		files[defaultList] = []byte(certs.DefaultName + " !*\n")
	} else {
		files[defaultList] = []byte(certs.BlankName + " !*\n")
		files[certs.BlankName], err = blankCertificate()
	}
	return files, err
}
