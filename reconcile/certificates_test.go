package reconcile

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/certs/certstest"
	"github.com/pacer/pacer/reconcile/route"
)

// keyPair is for a name of its own, and is valid on the real clock and on synctest's.
func keyPair(t *testing.T) (chain, key string) {
	t.Helper()
	return certstest.New(t, certstest.Options{Names: []string{strings.ToLower(rand.Text()) + ".test"}})
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestCertificatesAsPeopleSaveThem(t *testing.T) {
	chain, key := keyPair(t)
	_, otherKey := keyPair(t)
	large, largeKey := certstest.New(t, certstest.Options{Names: slices.Repeat([]string{"a-long-name.test"}, 700)})
	for name, test := range map[string]struct {
		files map[string]string
		fault string
	}{
		"one file":          {files: map[string]string{"a.pem": chain + key}},
		"key first, noted":  {files: map[string]string{"a.PEM": "Bag Attributes\n\n" + key + "\n" + chain, "README": "x"}},
		"from Windows":      {files: map[string]string{"a.pem": "\ufeff" + strings.ReplaceAll(chain+key, "\n", "\r\n")}},
		"key beside it":     {files: map[string]string{"tls.crt": chain, "tls.key": key}},
		"HAProxy's way":     {files: map[string]string{"a b;.pem": chain, "a b;.pem.key": key}},
		"no key":            {map[string]string{"a.pem": chain}, "no private key"},
		"another's key":     {map[string]string{"a.pem": chain + otherKey}, "does not match"},
		"empty":             {map[string]string{"a.pem": ""}, "no certificate"},
		"chain cut short":   {map[string]string{"a.pem": key + chain + chain[:90]}, "half written"},
		"too long a chain":  {map[string]string{"a.pem": large + largeKey}, "exceed"},
		"too large to read": {map[string]string{"a.pem": strings.Repeat("x", 1<<20+1)}, "larger than"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			writeFiles(t, dir, test.files)
			set, err := readCertificates(dir, "")
			switch {
			case err != nil:
				t.Fatal(err)
			case test.fault == "" && (len(set.Certificates) != 1 || string(set.Certificates[0].PEM) != chain+key || route.CheckText(set.Certificates[0].Name) != nil):
				t.Errorf("got %+v", set)
			case test.fault != "" && (len(set.Certificates) > 0 || len(set.Problems) != 1 || !strings.Contains(set.Problems[0].Message, test.fault)):
				t.Errorf("got %+v, want a problem with %q", set.Problems, test.fault)
			}
		})
	}
}

func TestACertificateServesUntilItsSuccessorDoes(t *testing.T) {
	dir := t.TempDir()
	chain, key := keyPair(t)
	writeFiles(t, dir, map[string]string{"a.pem": chain + key})
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{CertDir: dir}, appOf(0, 1))
		loaded := func() (names []string) {
			s.after(2 * time.Second)
			s.haproxy.locked(func() { names = slices.Clone(s.haproxy.certificates) })
			return names
		}
		first := loaded()
		s.haproxy.locked(func() {
			s.haproxy.after = func(haproxy.Command) {
				if len(s.haproxy.certificates) == 0 {
					t.Error("for a moment there is no certificate")
				}
			}
		})

		chain, key = keyPair(t)
		writeFiles(t, dir, map[string]string{"a.pem": chain + key[:40]})
		if now := loaded(); len(first) != 1 || !slices.Equal(now, first) {
			t.Fatalf("a half-written file turned %v into %v", first, now)
		}
		writeFiles(t, dir, map[string]string{"a.pem": chain + key})
		if now := loaded(); len(now) != 1 || now[0] == first[0] {
			t.Fatalf("a renewal turned %v into %v", first, now)
		}
	})
}

// certificateStates returns "file state" for each certificate, and then the code of each problem.
func certificateStates(status TargetStatus) string {
	var words []string
	for _, c := range status.Certificates {
		words = append(words, c.File+" "+c.State)
	}
	for _, p := range status.Problems {
		words = append(words, string(p.Code))
	}
	return strings.Join(words, ", ")
}

func TestARefusedCertificateIsReportedOnceAndReplacesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, h := t.TempDir(), newFake(true, 0)
		write := func(name string, days int) {
			chain, key := certstest.New(t, certstest.Options{Names: []string{"a.test"}, NotAfter: time.Now().AddDate(0, 0, days)})
			writeFiles(t, dir, map[string]string{name: chain + key})
		}
		write("old.pem", 30)
		h.refuseCertificate = "weak"
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}, CertDir: dir}, appOf(0, 1))
		h.locked(func() { h.sent = nil })
		write("weak.pem", 90)
		s.after(10 * time.Minute)
		status := s.Status().Targets[0]
		if got := certificateStates(status); got != "old.pem served, weak.pem refused, bad-certificate" || !status.Converged || len(h.sent) != 1 {
			t.Errorf("got %s, converged %v, after the commands %+v", got, status.Converged, h.sent)
		}

		h.locked(func() { h.refuseCertificate = "" })
		h.restart()
		s.after(2 * time.Second)
		if got := certificateStates(s.Status().Targets[0]); got != "old.pem replaced, weak.pem served" {
			t.Errorf("a laxer HAProxy has %s", got)
		}
	})
}

func TestTheLastGoodCopyCountsAsAHostsCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, h, apps := t.TempDir(), newFake(true, 0), appsOf(2, 1)
		withRedirect(&apps[0].Services[0])
		withRedirect(&apps[1].Services[0])
		renewal := func() string {
			chain, key := certstest.New(t, certstest.Options{Names: []string{"app0.test"}})
			return chain + key
		}
		chain, key := keyPair(t)
		writeFiles(t, dir, map[string]string{"shop.pem": renewal(), "other.pem": chain + key})
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}, CertDir: dir}, apps...)
		h.locked(func() { h.refuseCertificate = "shop" })
		expect := func(when string, want ...string) {
			t.Helper()
			s.after(time.Minute)
			var got []string
			for _, p := range s.Status().Targets[0].Problems {
				if p.Code == app.NoCertificate {
					got = append(got, p.App)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: %v have no certificate, want %v", when, got, want)
			}
		}
		writeFiles(t, dir, map[string]string{"shop.pem": renewal()})
		expect("after a refused renewal", "/app1")
		writeFiles(t, dir, map[string]string{"shop.pem": renewal()[:99]})
		expect("while the file's names cannot be read")
		h.restart()
		expect("once the last copy is gone", "/app0", "/app1")
	})
}

func TestCertificatesAreJudgedAgainAsTimePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, now := t.TempDir(), time.Now()
		for name, options := range map[string]certstest.Options{
			"now.pem":   {Names: []string{"a.test"}, NotAfter: now.Add(3 * time.Minute)},
			"next.pem":  {Names: []string{"a.test"}, NotBefore: now.Add(time.Minute), NotAfter: now.Add(230 * time.Second)},
			"alone.pem": {Names: []string{"b.test"}, NotAfter: now.Add(2 * time.Minute)},
		} {
			chain, key := certstest.New(t, options)
			writeFiles(t, dir, map[string]string{name: chain + key})
		}
		s := startSidecar(t, Config{CertDir: dir}, appOf(0, 1))
		for _, want := range []string{
			"alone.pem served, now.pem served, next.pem replaced, certificate-expiring, certificate-expiring",
			"alone.pem served, now.pem replaced, next.pem served, certificate-expiring",
			"alone.pem served, now.pem replaced, next.pem served, certificate-expired",
			"alone.pem served, now.pem replaced, next.pem served, certificate-expired, certificate-expiring",
		} {
			if got := certificateStates(s.Status().Targets[0]); got != want {
				t.Errorf("after %v: got %s, want %s", time.Since(now), got, want)
			}
			s.after(65 * time.Second)
		}
	})
}

func TestACertificateThatLosesItsKeyServesOnAndIsReported(t *testing.T) {
	dir := t.TempDir()
	chain, key := keyPair(t)
	otherChain, otherKey := keyPair(t)
	writeFiles(t, dir, map[string]string{"a.pem": chain + key, "b.pem": otherChain + otherKey})
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{CertDir: dir}, appOf(0, 1))
		writeFiles(t, dir, map[string]string{"a.pem": chain}) // Self-signed, so it now looks like an authority's.
		s.after(2 * time.Second)
		if got := certificateStates(s.Status().Targets[0]); got != "b.pem served, bad-certificate" || len(s.haproxy.certificates) != 2 {
			t.Errorf("got %s, and HAProxy has %v", got, s.haproxy.certificates)
		}
	})
}

func TestAnEmptiedFileServesOnAndIsReported(t *testing.T) {
	chain, key := keyPair(t)
	otherChain, otherKey := keyPair(t)
	for _, left := range []string{"", key} {
		dir := t.TempDir()
		writeFiles(t, dir, map[string]string{"a.pem": key + chain, "b.pem": otherChain + otherKey, "never.pem": left})
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{CertDir: dir}, appOf(0, 1))
			if got := certificateStates(s.Status().Targets[0]); got != "a.pem served, b.pem served" {
				t.Errorf("beside a file that never served, got %s", got)
			}
			writeFiles(t, dir, map[string]string{"a.pem": left})
			s.after(2 * time.Second)
			if got := certificateStates(s.Status().Targets[0]); got != "b.pem served, bad-certificate" || len(s.haproxy.certificates) != 2 {
				t.Errorf("got %s, and HAProxy has %v", got, s.haproxy.certificates)
			}
		})
	}
}

func TestAnUnreadableSubfolderKeepsNoOldCopyOfAFileBesideIt(t *testing.T) {
	chain, key := keyPair(t)
	dir := t.TempDir()
	writeFiles(t, dir, map[string]string{"shop.pem": chain + key})
	set, err := readCertificates(dir, "")
	if err != nil {
		t.Fatal(err)
	}
	set.Folder.Skipped = []certs.Skipped{{File: "shop/", Prefix: certs.Prefix + "shop_"}}
	if keeps, _ := set.KeepsLastCopy(set.Folder.Pairs[0].Prefix() + "old.pem"); keeps {
		t.Error("the old version would go on serving")
	}
}

func TestHAProxyIsNotStartedOnACertificateThatItMayRefuse(t *testing.T) {
	dir := t.TempDir()
	chain, key := keyPair(t)
	weakChain, weakKey := certstest.New(t, certstest.Options{Names: []string{"weak.test"}, RSABits: 1024})
	writeFiles(t, dir, map[string]string{"a.pem": chain + key, "weak.pem": weakChain + weakKey, "cut.pem": chain[:99]})
	list, problems, err := StartingCertificates(dir, "a.pem")
	if err != nil || len(list) != 2 || list[1].Name != certs.DefaultName || len(problems) != 2 {
		t.Errorf("got %+v, %v", problems, err)
	}
	for name, want := range map[string]string{"weak.pem": "2048 bits", "cut.pem": "half written", "none.pem": "no such certificate"} {
		if _, _, err := StartingCertificates(dir, name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s as the default: got %v, want %q", name, err, want)
		}
	}
}
