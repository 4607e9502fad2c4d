package certs

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
)

// MaxPEM is what every HAProxy line takes as the payload of one command.
const MaxPEM = 14_000

// Pair is a chain with its private key.
type Pair struct {
	// File is the path of the chain within the folder.
	File    string
	Names   []string
	KeyType string
	Period
	Validity Validity
	// Doubt says why HAProxy may well refuse it, or is empty.
	Doubt string
	// PEM is the chain and then the key, and Digest is its [Digest].
	PEM    []byte
	Digest string

	// files are all that begin with this leaf.
	files []string
	// chainDigest leaves the key out.
	chainDigest  string
	alternative  int
	isSelfIssued bool
}

func (p *Pair) isValid() bool { return p.Validity == Valid || p.Validity == Expiring }

// pairing matches leaves with keys.
type pairing struct {
	files  []*file
	byPath map[string]*file
	byKey  map[keyID]*file
}

// pairUp makes one pair for each leaf that has a key in any file, with the longest chain that any
// file has for it.
func pairUp(dir string, files []*file, now time.Time) Folder {
	m := pairing{files, map[string]*file{}, map[keyID]*file{}}
	for _, f := range slices.Backward(files) {
		if m.byPath[f.path] = f; f.keyID != "" {
			m.byKey[f.keyID] = f
		}
	}
	folder, byLeaf, usedKeys := Folder{Dir: dir}, map[string]*Pair{}, map[string]bool{}
	skip := func(f *file, reason error, isHarmless bool) {
		folder.Skipped = append(folder.Skipped, Skipped{f.path, reason.Error(), prefixOf(f.path), isHarmless})
	}
	chains := slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return f.chain == nil || ending(f.path) == ".key" })
	slices.SortStableFunc(chains, func(a, b *file) int { return cmp.Compare(len(b.chain), len(a.chain)) })
	// keyless has the folders in which a host's certificate, with no key, has passed for an authority's.
	keyless := map[string]bool{}
	for _, f := range chains {
		key := m.keyFor(f)
		if key == nil {
			isHarmless, reason := m.whyNoKey(f)
			skip(f, reason, isHarmless)
			if _, hosts := f.chain[0].names(); isHarmless && hosts > 0 {
				keyless[path.Dir(f.path)] = true
			}
			continue
		}
		usedKeys[cmp.Or(string(key.keyID), key.path)] = true
		leaf := string(f.chain[0].pem)
		if p := byLeaf[leaf]; p != nil {
			p.files = append(p.files, f.path)
			continue
		}
		p := newPair(f, f.chain, key, now)
		if len(p.PEM) > MaxPEM {
			p = newPair(f, f.chain.needed(), key, now)
		}
		if len(p.PEM) > MaxPEM {
			skip(f, fmt.Errorf("chain and key exceed the %d bytes that HAProxy's socket takes", MaxPEM), false)
			continue
		}
		byLeaf[leaf], folder.Pairs = p, append(folder.Pairs, p)
	}
	for _, f := range files {
		switch {
		case f.chain != nil || ending(f.path) == ".key":
		case f.err != nil:
			skip(f, f.err, false)
		case f.isEncrypted:
			skip(f, errEncrypted, !keyless[path.Dir(f.path)])
		default:
			// A key that no certificate has is a spare, unless one beside it lacks its key.
			isUnused := f.key != nil && !usedKeys[cmp.Or(string(f.keyID), f.path)]
			skip(f, errEmpty, !isUnused || !keyless[path.Dir(f.path)])
		}
	}
	slices.SortFunc(folder.Pairs, func(a, b *Pair) int { return cmp.Compare(a.File, b.File) })
	return folder
}

func newPair(f *file, chain chain, key *file, now time.Time) *Pair {
	leaf, text := chain[0], chain.pem()
	p := &Pair{
		File: f.path, files: []string{f.path}, KeyType: cmp.Or(keyTypes[leaf.Signed.Key.Algorithm.Algorithm.String()], "other"),
		Period: leaf.period(), isSelfIssued: leaf.isSelfIssued(),
		PEM: slices.Concat(text, key.key, f.parameters), chainDigest: Digest(slices.Concat(text, f.parameters)),
	}
	p.Names, p.alternative = leaf.names()
	p.Validity, p.Digest = p.ValidityAt(now), Digest(p.PEM)
	for _, c := range chain {
		p.Doubt = cmp.Or(p.Doubt, c.weakness())
	}
	if key.keyID == "" || leaf.keyID() == "" {
		p.Doubt = "pacer cannot check its kind of key"
	}
	return p
}

// namedKeys returns the files in which HAProxy, or a person, would look for a chain's key.
func (m pairing) namedKeys(f *file) (files []*file) {
	for _, name := range []string{f.path, f.path + ".key", strings.TrimSuffix(f.path, path.Ext(f.path)) + ".key"} {
		if key := m.byPath[name]; key != nil {
			files = append(files, key)
		}
	}
	return files
}

// keyFor returns the file with a chain's key, or nil. A key that cannot be checked goes by its file's name.
func (m pairing) keyFor(f *file) *file {
	id := f.chain[0].keyID()
	if key := m.byKey[id]; key != nil {
		return key
	}
	for _, key := range m.namedKeys(f) {
		if key.key != nil && (id == "" || key.keyID == "") {
			return key
		}
	}
	return nil
}

func (m pairing) whyNoKey(f *file) (isHarmless bool, reason error) {
	suspects := m.namedKeys(f)
	for _, key := range suspects {
		if key.key != nil {
			return false, fmt.Errorf("the private key in %q does not match the first certificate, and no other key does", key.path)
		}
	}
	isHarmless = f.chain[0].mayBeAuthority()
	for i := 0; i < len(m.files) && !isHarmless; i++ {
		if key := m.files[i]; key.chain == nil && path.Dir(key.path) == path.Dir(f.path) && (key.isEncrypted || ending(key.path) == ".key") {
			suspects = append(suspects, key)
		}
	}
	for _, key := range suspects {
		switch {
		case key.isEncrypted && key == f:
			return false, errEncrypted
		case key.isEncrypted:
			return false, fmt.Errorf("in %q, %w", key.path, errEncrypted)
		case errors.Is(key.err, errEmpty), key.isBlank:
			return false, fmt.Errorf("there is no private key in %q", key.path)
		case key.err != nil:
			return false, fmt.Errorf("its private key cannot be read from %q: %w", key.path, key.err)
		}
	}
	return isHarmless, errors.New("there is no private key for it in any file")
}
