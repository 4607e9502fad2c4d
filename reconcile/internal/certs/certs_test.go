package certs

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/internal/certs/certstest"
)

type (
	options = certstest.Options
	tree    = map[string]string
)

func write(t *testing.T, files tree) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func read(t *testing.T, dir string) Folder {
	t.Helper()
	folder, err := Read(dir, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return folder
}

// rewrite returns a PEM block under another type, with its bytes edited.
func rewrite(text, kind string, edit func([]byte) []byte) string {
	block, _ := pem.Decode([]byte(text))
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: edit(block.Bytes)}))
}

func TestFoldersAsToolsLeaveThem(t *testing.T) {
	leaf, key := certstest.New(t, options{Names: []string{"a.test"}, Issuer: "R1"})
	ca, _ := certstest.New(t, options{CommonName: "R1", Issuer: "Root", IsCA: true})
	old, oldKey := certstest.New(t, options{Names: []string{"old.test"}})
	der, _ := pem.Decode([]byte(ca))
	csr := rewrite(leaf, "CERTIFICATE REQUEST", slices.Clone)
	trusted := rewrite(leaf, "TRUSTED CERTIFICATE", func(der []byte) []byte { return append(der, 0x30, 0) })
	for name, files := range map[string]tree{
		"certbot":        {"README": "x", "a/cert.pem": leaf, "a/chain.pem": ca, "a/fullchain.pem": leaf + ca, "a/privkey.pem": key},
		"acme.sh":        {"account.conf": "x", "ca/le/account.key": oldKey, "a_ecc/a.cer": leaf, "a_ecc/ca.cer": ca, "a_ecc/fullchain.cer": leaf + ca, "a_ecc/a.key": key},
		"lego":           {"a.crt": leaf + ca, "a.issuer.crt": ca, "a.key": key, "a.json": "{}"},
		"Kubernetes":     {"tls.crt": leaf + ca, "tls.key": key, "ca.crt": ca, "..data/tls.crt": old + oldKey},
		"parked":         {"a.pem": leaf + ca + key, ".old/a.pem": old + oldKey, "old/2020/a.pem": old + oldKey, "a.pem.bak": old + oldKey, "old.key": "junk"},
		"odds":           {"a.pem": leaf + ca + key + oldKey, "csr.pem": csr, "root.cer": string(der.Bytes)},
		"spare keys":     {"a.pem": leaf + ca + key, "next.pem": oldKey, "b/privkey.pem": oldKey, "locked.pem": rewrite(key, "ENCRYPTED PRIVATE KEY", slices.Clone), "ca.pem": ca},
		"empty files":    {"a.pem": leaf + ca + key, "b.pem": "", "c/chain.pem": "\ufeff\r\n", "a.key": ""},
		"own copies":     {"a.pem": leaf + ca + key, "pacer/" + Prefix + "old_pem.1.pem": old + oldKey, "pacer/" + DefaultName: old + oldKey, "pacer/" + BlankName: old + oldKey},
		"two levels":     {"a.crt": leaf + ca, "private/a.key": key},
		"by key type":    {"a.pem.ecdsa": leaf + ca + key},
		"mislabelled":    {"a.pem": leaf + ca + rewrite(key, "RSA PRIVATE KEY", slices.Clone)},
		"a whole bundle": {"a.pem": leaf + strings.Repeat(old+ca, 30) + key},
		"authority":      {"ca.pem": ca, "a/a.pem": leaf + ca + key},
		"trusted":        {"a.pem": trusted + ca + key + "-- \nsent from my phone"},
		"indented":       {"a.pem": strings.ReplaceAll("\n"+leaf+ca+key, "\n", " \n\t")},
	} {
		t.Run(name, func(t *testing.T) {
			folder := read(t, write(t, files))
			if len(folder.Pairs) != 1 || string(folder.Pairs[0].PEM) != leaf+ca+key || folder.Pairs[0].Doubt != "" {
				t.Errorf("got the pairs %+v", folder.Pairs)
			}
			if slices.ContainsFunc(folder.Skipped, func(s Skipped) bool { return !s.IsHarmless }) {
				t.Errorf("skipped %+v", folder.Skipped)
			}
		})
	}
}

func TestBadFilesAreNamedWithTheirFault(t *testing.T) {
	leaf, key := certstest.New(t, options{Names: []string{"a.test"}, Issuer: "R1"})
	own, _ := certstest.New(t, options{Names: []string{"own.test"}})
	encrypted := rewrite(key, "ENCRYPTED PRIVATE KEY", slices.Clone)
	legacy := strings.Replace(key, "KEY-----\n", "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1)
	for _, test := range []struct {
		fault string
		files tree
	}{
		{"encrypted", tree{"a.pem": leaf + encrypted}},
		{"encrypted", tree{"a.pem": leaf, "a.key": legacy}},
		{"encrypted", tree{"a.pem": leaf, "server.key": encrypted}},
		{"half written", tree{"a.pem": leaf, "a.key": key[:80]}},
		{"half written", tree{"a.pem": key + leaf + "---"}},
		{"half written", tree{"a.pem": key + leaf + leaf[25:]}},
		{"no private key", tree{"a.pem": leaf}},
		{"no private key in", tree{"a.pem": leaf, "a.key": ""}},
		{"no certificate", tree{"cert.pem": own, "privkey.pem": key}},
		{"encrypted", tree{"cert.pem": own, "privkey.pem": encrypted}},
		{"no certificate", tree{"a.pem": "<html>404</html>"}},
	} {
		folder := read(t, write(t, test.files))
		faults := slices.DeleteFunc(slices.Clone(folder.Skipped), func(s Skipped) bool { return s.IsHarmless })
		if len(folder.Pairs) > 0 || len(faults) != 1 || !strings.Contains(faults[0].Reason, test.fault) {
			t.Errorf("want %q, got %+v", test.fault, folder)
		}
	}
}

func TestBothLevelsAreRead(t *testing.T) {
	a, aKey := certstest.New(t, options{Names: []string{"a.test"}})
	own, ownKey := certstest.New(t, options{Names: []string{"own.test"}})
	for top, want := range map[string]int{own + ownKey: 2, own[:99]: 1, ownKey: 1, "": 1} {
		folder := read(t, write(t, tree{"a/fullchain.pem": a, "a/privkey.pem": aKey, "own.pem": top}))
		if len(folder.Pairs) != want || folder.Find("a/fullchain.pem") == nil {
			t.Errorf("beside %q, got %+v", top, folder)
		}
	}
}

func TestNoticeIsAPartOfTheLifetime(t *testing.T) {
	const day = 24 * time.Hour
	issued := time.Now()
	for life, notice := range map[time.Duration]time.Duration{time.Hour: 15 * time.Minute, 6 * day: 36 * time.Hour, 90 * day: 14 * day, 36500 * day: 14 * day} {
		p := Period{NotBefore: issued, NotAfter: issued.Add(life)}
		due := p.NotAfter.Add(-notice)
		if p.ValidityAt(issued) != Valid || p.ValidityAt(due) != Valid || p.ValidityAt(due.Add(time.Second)) != Expiring {
			t.Errorf("a life of %v has a notice of %v, want %v", life, p.NotAfter.Sub(p.RenewBy()), notice)
		}
	}
}

func TestFilesThatHAProxyLoads(t *testing.T) {
	leaf, key := certstest.New(t, options{Names: []string{"a.test"}, Issuer: "R1"})
	ca, _ := certstest.New(t, options{CommonName: "R1", Issuer: "Root", IsCA: true})
	wide := func(text string) string { return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00" }
	bare := strings.TrimSpace
	for name, text := range map[string]string{
		"a mark on each part": "\ufeff" + leaf + "\ufeff" + ca + "\ufeff" + strings.ReplaceAll(key, "\n", "\r\n"),
		"Ctrl-Z":              leaf + ca + bare(key) + "\x1a",
		"Latin-1 blanks":      strings.ReplaceAll(leaf+ca+key, "\n", "\xa0\n"),
		"commented out":       "# " + strings.ReplaceAll(ca, "\n", "\n# ") + "\n" + leaf + ca + key,
		"notes":               "from -----BEGIN to -----END\n" + leaf + ca + key + "up to -----END CERTIFICATE-----\n-----\n",
		"a last line twice":   key + leaf + ca + "-----END CERTIFICATE-----\n",
		"an empty block":      leaf + ca + "-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n" + key,
		"dashes not copied":   key + leaf + ca[5:],
		"half a second key":   leaf + ca + key + key[:60],
		// HAProxy refuses these, but their meaning is plain.
		"no last line breaks": bare(leaf) + bare(ca) + "\ufeff" + bare(key),
		"parts in UTF-16":     wide(leaf) + ca + wide(key),
	} {
		f := parseFile([]byte(text))
		if string(f.chain.pem())+string(f.key) != leaf+ca+key {
			t.Errorf("%s: got %d certificates, the key %q and %v", name, len(f.chain), f.key, f.err)
		}
	}
}

func TestLinksAreFollowedAndPipesAreNot(t *testing.T) {
	leaf, key := certstest.New(t, options{Names: []string{"a.test"}})
	archive, dir := write(t, tree{"a.pem": leaf + key}), t.TempDir()
	if err := os.Symlink(archive, filepath.Join(dir, "a")); err != nil {
		t.Fatal(err)
	}
	before := Stamp(dir)
	if err := syscall.Mkfifo(filepath.Join(archive, "pipe.pem"), 0o600); err != nil {
		t.Fatal(err)
	}
	folder := read(t, dir)
	if folder.Find("./a/a.pem") == nil || folder.Find(dir+"/a/a.pem") == nil || len(folder.Skipped) != 1 || Stamp(dir) == before {
		t.Errorf("got %+v", folder)
	}
}

func TestTheStampSeesAFileOfTheSameSizeAndAge(t *testing.T) {
	dir := write(t, tree{"a.pem": "old", "next": "new"})
	for _, name := range []string{"a.pem", "next"} {
		if err := os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Unix(1, 0)); err != nil {
			t.Fatal(err)
		}
	}
	before := Stamp(dir)
	if Stamp(dir) != before {
		t.Error("the stamp changes by itself")
	}
	if err := os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "a.pem")); err != nil {
		t.Fatal(err)
	}
	if Stamp(dir) == before {
		t.Error("the stamp is the same")
	}
}

func TestWhatGoCannotCheckIsLeftToHAProxy(t *testing.T) {
	leaf, key := certstest.New(t, options{CommonName: "A.test"})
	otherCurve := func(der []byte) []byte {
		return bytes.Replace(der, []byte{0xce, 0x3d, 3, 1, 7}, []byte{0xce, 0x3d, 3, 1, 6}, 1)
	}
	folder := read(t, write(t, tree{"a.crt": rewrite(leaf, "CERTIFICATE", otherCurve), "a.key": rewrite(key, "PRIVATE KEY", otherCurve)}))
	if len(folder.Pairs) != 1 || folder.Pairs[0].Doubt == "" || !slices.Equal(folder.Pairs[0].Names, []string{"a.test"}) {
		t.Errorf("got %+v", folder)
	}
}

func TestWhichCertificateServesEachName(t *testing.T) {
	past, soon := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	a, ab := []string{"a.x.test"}, []string{"a.x.test", "b.x.test"}
	for name, test := range map[string]struct {
		one, two options
		want     string
	}{
		"expired":             {options{Names: a, NotAfter: past}, options{Names: a, NotAfter: soon}, "two[]"},
		"not valid yet":       {options{Names: a, NotBefore: soon}, options{Names: a, NotAfter: soon}, "two[]"},
		"renewed":             {options{Names: a, NotAfter: soon}, options{Names: a}, "two[]"},
		"placeholder":         {options{Names: a}, options{Names: a, NotAfter: soon, Issuer: "R1"}, "two[]"},
		"only a common name":  {options{CommonName: a[0], Names: ab[1:]}, options{Names: a, NotAfter: soon}, "one[b.x.test] two[]"},
		"twins":               {options{Names: a, RSABits: 1024}, options{Names: a, NotAfter: soon}, "one[] two[]"},
		"an expired twin":     {options{Names: a, RSABits: 1024}, options{Names: a, NotAfter: past}, "one[]"},
		"some names renewed":  {options{Names: ab, NotAfter: past}, options{Names: a}, "one[b.x.test] two[]"},
		"a valid wildcard":    {options{Names: a, NotAfter: past}, options{Names: []string{"*.x.test"}}, "two[]"},
		"beside a wildcard":   {options{Names: a, NotAfter: soon}, options{Names: []string{"*.x.test"}}, "one[] two[]"},
		"an expired wildcard": {options{Names: a, RSABits: 1024}, options{Names: []string{"*.x.test"}, NotAfter: past}, "one[] two[*.x.test !a.x.test]"},
		"nothing valid":       {options{Names: a, NotAfter: past}, options{Names: a, NotAfter: past.Add(-time.Hour)}, "one[]"},
		"alike but for a key": {options{Names: a}, options{Names: a}, "one[]"},
	} {
		one, oneKey := certstest.New(t, test.one)
		two, twoKey := certstest.New(t, test.two)
		var got []string
		for _, use := range Choose(read(t, write(t, tree{"one.pem": one + oneKey, "two.pem": two + twoKey})).Pairs).Uses {
			if use.Name != "" {
				got = append(got, fmt.Sprintf("%.3s%v", use.File, use.Filter))
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}

func TestOnlyAFaultOfTheCertificateIsARefusal(t *testing.T) {
	const weak = "unable to load SSL certificate into SSL Context 'a.pem': ee key too small"
	if err := RefusalIn("Committing a.pem\n" + weak + ".\nFailed!"); err != Refusal(weak) { //nolint:errorlint // It must be exactly this.
		t.Errorf("got %v", err)
	}
	if err := RefusalIn("Can't update the certificate!\nOperations on certificates are currently locked!"); err != nil {
		t.Errorf("got %v", err)
	}
}

func FuzzFile(f *testing.F) {
	leaf, key := certstest.New(f, options{CommonName: "a.test", Names: []string{"*.b.test"}, IsCA: true})
	der, _ := pem.Decode([]byte(leaf))
	f.Add([]byte(leaf + key))
	f.Add(der.Bytes)
	keyFile := parseFile([]byte(key))
	keyFile.path = "a.key"
	f.Fuzz(func(t *testing.T, text []byte) {
		parsed := parseFile(text)
		parsed.path = "a.pem"
		folder := pairUp("", []*file{&keyFile, &parsed}, time.Now())
		if len(folder.Pairs)+len(folder.Skipped) != 1 {
			t.Fatalf("the file is neither used nor skipped: %+v", folder)
		}
		for _, use := range Choose(folder.Pairs).Uses {
			if again := parseFile(use.PEM); again.err != nil || !bytes.HasPrefix(use.PEM, parsed.chain[0].pem) || !bytes.HasPrefix(use.PEM, again.chain.pem()) || len(text) < MaxPEM/2 && !bytes.Equal(again.chain.pem(), parsed.chain.pem()) || bytes.Contains(use.PEM, []byte("\n\n")) {
				t.Errorf("%q is not clean: %v", use.PEM, again.err)
			}
			if strings.ContainsAny(use.Name+strings.Join(use.Names, ""), " \n;<[!#\\") {
				t.Errorf("%q with %q is not safe to send", use.Name, use.Names)
			}
		}
	})
}
