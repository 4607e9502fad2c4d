package certs

import (
	"crypto/sha1" //nolint:gosec // It is the only fingerprint that HAProxy gives of a client's certificate.
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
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
	// Fingerprints has the SHA-1 of each certificate, and KeyIDs the identifier of each key that has one.
	Fingerprints, KeyIDs [][]byte
	// Period is that of the root that lasts longest.
	Period
	// Err says why the file cannot be used. All else but File is then empty.
	Err error
}

// IsLong reports whether the authority takes more than one command.
func (a *Authority) IsLong() bool { return len(a.PEM) > MaxPEM }

// Authorities is what a folder of them holds at one moment. It is nil if there is no such folder to read.
type Authorities struct {
	dir    string
	byFile map[string]*Authority
	// err says why the folder itself cannot be read.
	err error
	// isAssumed makes up any file that is asked for.
	isAssumed bool
}

// AssumedAuthorities are for checking a definition where the load balancer's files are not at hand.
func AssumedAuthorities() *Authorities { return &Authorities{isAssumed: true} }

// ReadAuthorities reads the same files of a folder as [Read] does. [Authorities.Find] tells of any failure.
func ReadAuthorities(dir string) *Authorities {
	files, err := readAll(dir)
	all := &Authorities{dir: dir, byFile: map[string]*Authority{}, err: err}
	for _, f := range files {
		all.byFile[f.path] = newAuthority(f)
	}
	return all
}

func newAuthority(f *file) *Authority {
	a := &Authority{File: f.path}
	switch {
	case f.err != nil && !errors.Is(f.err, errEmpty):
		a.Err = f.err
	case len(f.chain) == 0:
		a.Err = errEmpty
	case !slices.ContainsFunc(f.chain, func(l link) bool { return l.isSelfIssued() }):
		a.Err = errors.New("it lacks the root certificate, without which HAProxy trusts no other")
	}
	if a.Err != nil {
		return a
	}
	a.PEM = f.chain.pem()
	a.Digest = Digest(a.PEM)
	a.Name = AuthorityPrefix + strings.TrimPrefix(prefixOf(f.path), Prefix) + a.Digest + ".pem"
	for _, l := range f.chain {
		fingerprint := sha1.Sum(l.der) //nolint:gosec // See the import.
		a.Fingerprints = append(a.Fingerprints, fingerprint[:])
		if period := l.period(); l.isSelfIssued() && period.NotAfter.After(a.NotAfter) {
			a.Period = period
		}
		var id []byte
		l.extension(oidKeyID, &id)
		if id != nil {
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
		list = append(list, all.byFile[file])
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
	files := filesFor(name)
	var found *Authority
	for i := 0; found == nil && i < len(files); i++ {
		found = all.lookUp(files[i])
	}
	switch {
	case found == nil:
		return nil, fmt.Errorf("there is no file %q: put the authority's certificate there, under a name that ends in .pem, .crt or .cer", filepath.Join(all.dir, files[len(files)-1]))
	case found.Err != nil:
		return nil, fmt.Errorf("%q is bad (%w): put the authority's certificates in it, as PEM", filepath.Join(all.dir, found.File), found.Err)
	default:
		return found, nil
	}
}

// filesFor returns the paths within the folder that a name may stand for, the best first. A whole path is one on
// marathon-lb's machine, so only its end counts.
func filesFor(name string) []string {
	if !path.IsAbs(name) {
		return []string{name}
	}
	return []string{path.Join(path.Base(path.Dir(name)), path.Base(name)), path.Base(name)}
}

// lookUp ignores letter case, if that leaves just one file.
func (all *Authorities) lookUp(file string) (found *Authority) {
	if exact := all.byFile[file]; exact != nil {
		return exact
	}
	for other, authority := range all.byFile {
		if !strings.EqualFold(other, file) {
			continue
		}
		if found != nil {
			return nil
		}
		found = authority
	}
	return found
}

// CountIn reads what HAProxy says of an authority, as in "2 certificate(s)".
func CountIn(text string) int {
	digits, _, _ := strings.Cut(text, " ")
	count, _ := strconv.Atoi(digits)
	return count
}
