package layout

import (
	"bytes"
	"embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

//go:embed templates
var templates embed.FS

// fillIn returns the text of one of the folder's files from the template of some name.
func (c Config) fillIn(name string) ([]byte, error) {
	site, err := parseSiteLines(c.Defaults)
	if err != nil {
		return nil, err
	}
	site.hasLog = site.hasLog || c.Log != ""
	site.NamesService = site.hasLog || strings.Contains(c.Defaults, "txn.service")
	tmpl, err := template.New(name).Funcs(constants).Funcs(template.FuncMap{
		"config":            func() Config { return c },
		"certificates":      c.certificateOptions,
		"site":              func() siteLines { return site },
		"logFormat":         site.logFormat,
		"isBehind":          c.isBehind,
		"believesHeaders":   func() bool { return c.isBehind() && !c.ProxyProtocol },
		"usesProxyProtocol": func() bool { return c.ProxyProtocol },
		"servicePorts":      c.servicePorts,
		"binds":             c.bindLines,
		"listedAddresses":   c.listedAddresses,
		"listenedPorts":     c.listenedPorts,
		"policies":          func() policyWriter { return policyWriter{c, site} },
	}).ParseFS(templates, "templates/*")
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = tmpl.Execute(&text, c)
	return text.Bytes(), err
}

func (c Config) isBehind() bool { return len(c.TrustedProxies) > 0 }

// constants are the templates' functions that do not depend on the configuration.
var constants = template.FuncMap{
	"map":         Map,
	"section":     Section,
	"tables":      haproxy.Tables,
	"profiles":    app.Profiles,
	"trick":       func(name string) (regex.Trick, error) { return findTrick(ownTricks, name) },
	"otherScheme": func(scheme string) string { return map[string]string{"http": "https", "https": "http"}[scheme] },
	"luaString":   luaString,

	"route":   constant(entry.Route),
	"binding": constant(entry.Binding),
	"owner":   constant(entry.Owner),
	"check":   constant(entry.Check),

	"trusted":       constant("-f " + trustedFile),
	"internal":      constant("-f " + internalFile),
	"backendsLink":  constant(backendsLink),
	"frontendsLink": constant(frontendsLink),
	"threadScript":  constant(threadScript),
	"luaFiles":      luaFiles,

	"bufferSize":  constant(usualBuffer + policy.MaxHeaderBytes + editOverhead),
	"rewriteRoom": constant(usualRewriteRoom + policy.MaxHeaderBytes + editOverhead),

	"behindKey":        constant(entry.BehindKey.Name),
	"filledKey":        constant(entry.FilledKey.Name),
	"partsKey":         constant(entry.PartsKey.Name),
	"plainRoute":       constant(entry.PlainRoute),
	"challengeWord":    constant(entry.ChallengeWord),
	"tcpWord":          constant(entry.TCPWord),
	"sparePrefix":      constant(haproxy.SparePrefix),
	"hostPrefix":       constant(route.PrefixKey),
	"stockCookie":      constant(stockCookie),
	"grpcWord":         constant(policy.GRPC.Name),
	"pathEnd":          constant(route.PathEnd),
	"challengePath":    constant(route.ChallengePath),
	"suffixPadding":    constant(suffixPadding),
	"exporterIsUnsafe": constant(isOneOf(haproxy.UnsafeExporters())),
}

// HAProxy's defaults, and what it needs besides the names and values of an app's headers.
const usualBuffer, usualRewriteRoom, editOverhead = 16384, 1024, 328

func constant[T any](value T) func() T { return func() T { return value } }

// luaString quotes a text that has no control character.
func luaString(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}

func findTrick(tricks []regex.Trick, name string) (regex.Trick, error) {
	at := slices.IndexFunc(tricks, func(t regex.Trick) bool { return t.Name == name })
	if at < 0 {
		return regex.Trick{}, fmt.Errorf("there is no trick %q", name)
	}
	return tricks[at], nil
}
