package labels

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// A slip is a label that no port reads, but whose key nearly is that of an access rule. Its author
// believes that the app is protected, so the ports that it may be meant for are closed.

// slip is such a label, with the label that it seems to stand for.
type slip struct {
	*label
	// meant is a name in the table, and meantPort the number in the key or wholeApp.
	meant     string
	meantPort int
}

const (
	maxWrongLetters = 2
	// maxSlipKey is well over the length of any key in the table.
	maxSlipKey = 100
)

// lettersAndPort returns a key's letters in upper case, and its first number or wholeApp. Where the number
// stands, and what separates the words, makes no difference. A letter outside ASCII becomes "?".
func lettersAndPort(key string) (letters string, port int) {
	key = strings.Replace(strings.ToUpper(key), "{N}", "", 1)
	letters = strings.Map(func(char rune) rune {
		switch {
		case !unicode.IsLetter(char):
			return -1
		case char >= utf8.RuneSelf:
			return '?'
		default:
			return char
		}
	}, key)
	numbers := strings.FieldsFunc(key, func(char rune) bool { return char < '0' || char > '9' })
	if len(numbers) == 0 {
		return letters, wholeApp
	}
	port, _ = strconv.Atoi(numbers[0]) // One that is too large becomes the largest.
	return letters, port
}

// isWithin reports whether some edits turn one text into another. An edit adds, drops or changes a
// letter, or swaps two.
func isWithin(edits int, a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case a == "" || b == "":
		return len(a)+len(b) <= edits
	case edits == 0 || len(a) > len(b)+edits || len(b) > len(a)+edits:
		return false
	}
	isSwapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	if isSwapped && isWithin(edits-1, a[2:], b[2:]) {
		return true
	}
	return isWithin(edits-1, a[1:], b[1:]) || isWithin(edits-1, a[1:], b) || isWithin(edits-1, a, b[1:])
}

// nearestNames returns the names in the table that take the fewest edits to reach, and how many that is.
func nearestNames(letters string) (names []string, edits int) {
	// Users of pacer may well give one of marathon-lb's labels pacer's prefix, or the reverse.
	other := letters
	if rest, found := strings.CutPrefix(letters, "PACER"); found {
		other = "HAPROXY" + rest
	} else if rest, found := strings.CutPrefix(letters, "HAPROXY"); found {
		other = "PACER" + rest
	}
	for edits = range maxWrongLetters + 1 {
		for name, spec := range labelTable {
			if isWithin(edits, letters, spec.letters) || isWithin(edits, other, spec.letters) {
				names = append(names, name)
			}
		}
		if names != nil {
			break
		}
	}
	slices.Sort(names)
	return names, edits
}

// hasNearPrefix reports whether a key that is not for a load balancer may be meant for one. With no number in
// it, a key such as PROXY_AUTH is more likely another program's.
func hasNearPrefix(key string) bool {
	if len(key) > maxSlipKey {
		return false
	}
	letters, port := lettersAndPort(key)
	edits := maxWrongLetters
	if port == wholeApp {
		edits = 1
	}
	for _, prefix := range []string{"HAPROXY", "PACER"} {
		for end := len(prefix) - edits; end <= min(len(prefix)+edits, len(letters)); end++ {
			if isWithin(edits, letters[:end], prefix) {
				return true
			}
		}
	}
	return false
}

var cryptHash = regexp.MustCompile(`:\s*\$(1|2[aby]|5|6|apr1|y)\$`)

// asksForCertificates matches the letters of keys such as PACER_0_SSL_CLIENT_CA_FILE, PACER_0_VERIFY_CLIENT and PACER_0_MTLS.
var asksForCertificates = regexp.MustCompile(`^(PACER|HAPROXY)(SSL|TLS)?` +
	`(CLIENT(SSL|TLS)?(CA|CERT|CERTIFICATE|AUTH|VERIFY)|(VERIFY|REQUIRE)CLIENT|MTLS|MUTUALTLS)` +
	`(CA|CERT|CERTIFICATE)?S?(FILE|PATH|DIR|PEM|BUNDLE|REQUIRED)?$`)

// asSlip judges a label that no port reads.
func (a *appLabels) asSlip(l *label) (slip, bool) {
	if len(l.key) > maxSlipKey {
		return slip{}, false
	}
	letters, port := lettersAndPort(l.key)
	if !l.known() && cryptHash.MatchString(l.value) { // Whatever its key, as in PACER_0_PASSWORD.
		return slip{label: l, meant: labelAuth, meantPort: port}, true
	}
	if !l.known() && asksForCertificates.MatchString(letters) && l.text() != "" && !policy.IsFalse(l.text()) {
		return slip{label: l, meant: policy.ClientCA.Label, meantPort: port}, true
	}
	names, edits := nearestNames(letters)
	// _AUTH is only two letters from _PATH, and from many words. A guess must agree with the value.
	isGuess := edits == maxWrongLetters || edits > 0 && len(names) > 1
	for _, name := range names {
		s := slip{label: l, meant: name, meantPort: port}
		if a.wouldRestrict(s) && (!isGuess || s.hasFittingValue()) {
			return s, true
		}
	}
	return slip{}, false
}

func (s slip) hasFittingValue() bool {
	switch s.meant {
	case labelAuth:
		return strings.Contains(s.value, ":")
	case labelCertificate:
		return strings.ContainsAny(s.value, "/.")
	default:
		return true
	}
}

// wouldRestrict reports whether a label would turn clients away, or protect their traffic, under its right key.
func (a *appLabels) wouldRestrict(s slip) bool {
	isOff := s.meant != labelEnabled && policy.IsFalse(s.text())
	if s.text() == "" || isOff {
		return false
	}
	// Labels that only hide a port are often left over from one that the app no longer has.
	isBeyondPorts := s.meantPort >= len(a.Definition.Ports)
	if p := policy.ForLabel(s.meant); p != nil {
		setting, _ := p.Parse(s.text(), policy.Port{Items: new(int)})
		// HAPROXY_USER is more likely another program's.
		return p.Restricts && (s.meant != labelUsers || strings.Contains(s.value, ":")) || setting.Protects
	}
	switch s.meant {
	case labelCertificate, labelSendProxy, labelTaskCA, labelTaskName:
		return true
	case labelBindAddr:
		addr, err := parseBindAddress(s.text())
		return err != nil || addr.IsValid() && !addr.IsUnspecified()
	case labelEnabled:
		return !isBeyondPorts && !policy.IsTrue(s.text())
	case labelPortGroup:
		return !isBeyondPorts && s.meantPort != wholeApp && a.membership(s.label) == outside
	}
	switch labelTable[s.meant].text {
	case accessText:
		return true
	case templateText:
		return len(s.value) > maxTemplate || template.MayRestrict(strings.TrimPrefix(s.meant, portPrefix), s.value)
	default:
		return false
	}
}

// findSlips lists the app's slips. Those whose prefix is wrong join its labels.
func (a *appLabels) findSlips() {
	for _, l := range a.all {
		if l.known() && l.port < len(a.Definition.Ports) {
			continue
		}
		if s, isSlip := a.asSlip(l); isSlip {
			a.slips = append(a.slips, s)
		}
	}
	for key, value := range a.Labels {
		if isForLoadBalancer(key) || !hasNearPrefix(key) {
			continue
		}
		if s, isSlip := a.asSlip(&label{key: key, value: string(value), port: wholeApp}); isSlip {
			a.slips, a.all = append(a.slips, s), append(a.all, s.label)
		}
	}
	slices.SortFunc(a.all, compareLabels)
	slices.SortFunc(a.slips, func(x, y slip) int { return compareLabels(x.label, y.label) })
}

// closeForSlips closes the port if a slip names it, or names none of the app's ports. A port that has the
// same value under the right key already has the rule.
func (p *portLabels) closeForSlips() {
	for _, s := range p.slips {
		isForAnother := s.meantPort != p.n && s.meantPort != wholeApp && s.meantPort < len(p.Definition.Ports)
		isDone := s.closes && p.Service.Exposure == app.Closed
		if isForAnother || isDone || p.labels[s.meant].text() == s.text() {
			continue
		}
		p.Service.Exposure = app.Closed
		if !s.closes {
			s.closes = true
			p.reportSlip(s)
		}
	}
}

func (p *portLabels) reportSlip(s slip) {
	outcome := "it looks like an access rule, so "
	right := strings.Replace(s.meant, "{n}", strconv.Itoa(p.n), 1)
	if s.meantPort == p.n {
		p.reject(s.label, outcome+unserved, "write "+right+", or remove it")
		return
	}
	p.reject(s.label, outcome+"the app is not served",
		fmt.Sprintf("ports count from 0, and the app has %d: write %s or the like, or remove it", len(p.Definition.Ports), right))
}
