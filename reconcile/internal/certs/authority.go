package certs

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // It is the only fingerprint that HAProxy gives of a client's certificate.
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// AuthorityPrefix begins HAProxy's name for each of pacer's authorities.
const AuthorityPrefix = "pacer-ca."

// Authority is a file of certificates that a peer's own must lead to.
type Authority struct {
	// File is its path within the folder. Name is its name in HAProxy, which changes with its content.
	File, Name string
	// PEM has only the certificates, and Digest is its [Digest].
	PEM    []byte
	Digest string
	// Fingerprints has the SHA-1 of each certificate that leads to a root, and KeyIDs the identifiers of their keys.
	Fingerprints, KeyIDs [][]byte
	// Period is that of the root that lasts longest.
	Period
	// Err says why the file cannot be used, and what to do. All else but File is then empty.
	Err error
}

// IsLong reports whether the authority takes more than one command.
func (a *Authority) IsLong() bool { return len(a.PEM) > MaxPEM }

// Authorities is what a folder of them holds at one moment. It is nil if there is no such folder to read.
type Authorities struct {
	dir        string
	subfolders []string
	// byFile has the paths in lower case.
	byFile map[string][]*Authority
	// err says why the folder itself cannot be read.
	err error
	// isAssumed makes up any file that is asked for.
	isAssumed bool
}

// AssumedAuthorities are for checking a definition where the load balancer's files are not at hand.
func AssumedAuthorities() *Authorities { return &Authorities{isAssumed: true} }

// ReadAuthorities reads the same files of a folder as [Read] does. [Authorities.Find] tells of any failure.
func ReadAuthorities(dir string) *Authorities {
	files, subfolders, err := readAll(dir)
	all := &Authorities{dir: dir, subfolders: subfolders, byFile: map[string][]*Authority{}, err: err}
	for _, f := range files {
		key := strings.ToLower(f.path)
		all.byFile[key] = append(all.byFile[key], newAuthority(f))
	}
	return all
}

func newAuthority(f *file) *Authority {
	a := &Authority{File: f.path}
	switch {
	case f.hasRevocations:
		a.Err = errors.New("it has a revocation list, which pacer cannot apply: take that out, or use a frontend of your own")
	case errors.Is(f.err, fs.ErrPermission):
		a.Err = f.err
	case f.err != nil, len(f.chain) == 0:
		a.Err = fmt.Errorf("%w: put the authority's certificates in it, as PEM", cmp.Or(f.err, errEmpty))
	case !slices.ContainsFunc(f.chain, func(l link) bool { return l.isSelfIssued() }):
		a.Err = errors.New("it lacks the root certificate, without which HAProxy trusts no other: add that")
	}
	if a.Err != nil {
		return a
	}
	a.PEM = f.chain.pem()
	a.Digest = Digest(a.PEM)
	a.Name = AuthorityPrefix + strings.TrimPrefix(prefixOf(f.path), Prefix) + a.Digest + ".pem"
	for _, l := range f.chain.rooted() {
		fingerprint := sha1.Sum(l.der) //nolint:gosec // See the import.
		a.Fingerprints = append(a.Fingerprints, fingerprint[:])
		if period := l.period(); l.isSelfIssued() && period.NotAfter.After(a.NotAfter) {
			a.Period = period
		}
		if id, _ := l.keyIDs(); id != nil {
			a.KeyIDs = append(a.KeyIDs, id)
		}
	}
	return a
}

// All returns the folder's files in order, the bad ones too.
func (all *Authorities) All() (list []*Authority) {
	if all == nil {
		return nil
	}
	for _, file := range slices.Sorted(maps.Keys(all.byFile)) {
		list = append(list, all.byFile[file]...)
	}
	return list
}

// Find returns the authority that an app names. The error names the file, and the remedy.
func (all *Authorities) Find(name string) (*Authority, error) {
	switch {
	case all == nil:
		return nil, fmt.Errorf("pacer has no folder in which to look for %q: give it --ca-dir", name)
	case all.isAssumed:
		return &Authority{File: name, Name: AuthorityPrefix + Digest([]byte(name))}, nil
	case errors.Is(all.err, fs.ErrPermission):
		return nil, fmt.Errorf("%q cannot be read (%w): %s", name, all.err, HowToRead)
	case all.err != nil:
		return nil, fmt.Errorf("%q cannot be read (%w): check --ca-dir and its mount", name, all.err)
	}
	file, err := all.fileFor(name)
	if err != nil {
		return nil, err
	}
	switch found := all.lookUp(file); {
	case len(found) == 0:
		return nil, fmt.Errorf("pacer finds no %q in %q: put the authority's certificate there, at most one folder down, under a name that ends in .pem, .crt or .cer", file, all.dir)
	case len(found) > 1:
		return nil, fmt.Errorf("%q and %q in %q differ only in letter case: rename one", found[0].File, found[1].File, all.dir)
	case found[0].Err != nil:
		return nil, fmt.Errorf("%q is bad, as %w", filepath.Join(all.dir, found[0].File), found[0].Err)
	default:
		return found[0], nil
	}
}

// fileFor returns the path within the folder that a name stands for. A whole path that leads elsewhere is one on
// marathon-lb's machine, so only its end counts. If that fits two files, neither is preferred, or the
// deletion of one would hand its apps to the other.
func (all *Authorities) fileFor(name string) (string, error) {
	if !path.IsAbs(name) {
		return name, nil
	}
	if within, isWithin := strings.CutPrefix(name, path.Clean(all.dir)+"/"); isWithin {
		return within, nil
	}
	parent, base := path.Base(path.Dir(name)), path.Base(name)
	nested := path.Join(parent, base)
	switch {
	case !slices.ContainsFunc(all.subfolders, func(subfolder string) bool { return strings.EqualFold(subfolder, parent) }):
		return base, nil
	case all.lookUp(base) != nil:
		return "", fmt.Errorf("%q could mean %q or %q in %q: name one of those in the app's label", name, nested, base, all.dir)
	default:
		return nested, nil
	}
}

// lookUp ignores letter case.
func (all *Authorities) lookUp(file string) []*Authority { return all.byFile[strings.ToLower(file)] }
