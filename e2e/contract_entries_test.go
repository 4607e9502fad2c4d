package e2e

import (
	"encoding/pem"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

func (r *contractRig) entries() {
	for _, key := range []haproxy.Key{
		{Table: haproxy.Hosts, Name: "contract.test/"},
		{Table: haproxy.Hosts, Name: "contract.test:8080/a%20b//../c+d"},
		{Table: haproxy.Ports, Name: "::1:10000"},
		{Table: haproxy.AppIDs, Name: "/contract/web"},
		{Table: haproxy.Sets, Name: "contract_1/00FF"},
		{Table: haproxy.Bindings, Name: "contract_1"},
	} {
		// HAProxy searches some tables by prefix, so a look-up of the longer key finds the shorter.
		longer := haproxy.Key{Table: key.Table, Name: key.Name + "0"}
		r.refuse(contractEntry(haproxy.SetEntry, key, "too|early"))
		r.twice(contractEntry(haproxy.AddEntry, key, "first|a"))
		r.twice(contractEntry(haproxy.AddEntry, key, "rival|b"))
		r.expectEntries(map[haproxy.Key]string{key: "first|a"}, key, longer)

		r.twice(contractEntry(haproxy.AddEntry, longer, "longer"))
		r.twice(contractEntry(haproxy.SetEntry, key, "new|/to?a=b,c&d"))
		r.expectEntries(map[haproxy.Key]string{key: "new|/to?a=b,c&d", longer: "longer"}, key, longer)

		r.twice(contractEntry(haproxy.DeleteEntry, longer, ""))
		r.expectEntries(map[haproxy.Key]string{key: "new|/to?a=b,c&d"}, key, longer)
		r.twice(contractEntry(haproxy.DeleteEntry, key, ""))
		r.expectEntries(nil, key, longer)
	}
}

// wildcardEntry shows why pacer spells wildcards "~": current releases of the API refuse "*" in the
// address of an entry.
func (r *contractRig) wildcardEntry() {
	r.needLocal()
	r.changeWildcard("~.contract.test/")
	r.changeWildcard("~/exact?")
	r.changeWildcard("*.contract.test/")
}

func (r *contractRig) changeWildcard(name string) {
	key := haproxy.Key{Table: haproxy.Hosts, Name: name}
	r.twice(contractEntry(haproxy.AddEntry, key, "wild"))
	r.expectEntries(map[haproxy.Key]string{key: "wild"}, key)
	if name[0] == '*' && slices.Contains(dataplaneapi.Releases(), strings.TrimPrefix(r.name, "API ")) {
		for _, err := range r.send(contractEntry(haproxy.SetEntry, key, "new"), contractEntry(haproxy.DeleteEntry, key, "")) {
			contractSays(r.t, err, "can neither change nor delete")
		}
		r.expectEntries(map[haproxy.Key]string{key: "wild"}, key)
		r.command("del map " + layout.Map(key.Table) + " " + key.Name)
		return
	}
	r.twice(contractEntry(haproxy.SetEntry, key, "new"))
	r.expectEntries(map[haproxy.Key]string{key: "new"}, key)
	r.twice(contractEntry(haproxy.DeleteEntry, key, ""))
	r.expectEntries(nil, key)
}

func (r *contractRig) duplicates() {
	for _, key := range []haproxy.Key{{Table: haproxy.Hosts, Name: "twice.test/"}, {Table: haproxy.Owners, Name: "twice_1"}} {
		for _, value := range []string{"first", "second", "third"} {
			r.command(fmt.Sprintf("add map %s %s %s", layout.Map(key.Table), key.Name, value))
		}
		r.expectEntries(map[haproxy.Key]string{key: "first"}, key)
		contractMust(r.t, r.send(contractEntry(haproxy.DeleteEntry, key, ""))[0])
		r.expectEntries(nil, key)
	}
}

func (r *contractRig) unsafeText() {
	before := r.read(haproxy.Query{All: true})
	for _, text := range []string{"", "a b", "a;b", "a\nb", "a\r", `a\`, "<<", "#1"} {
		spec := &haproxy.ServerSpec{Name: text, Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1}
		r.refuse(contractCommand(haproxy.AddServer, contractHTTP, spec))
		r.refuse(contractCommand(haproxy.DeleteServer, text, &haproxy.ServerSpec{Name: "any"}))
		r.refuse(contractEntry(haproxy.AddEntry, haproxy.Key{Table: haproxy.Hosts, Name: text}, "value"))
		r.refuse(contractEntry(haproxy.DeleteEntry, haproxy.Key{Table: haproxy.Hosts, Name: text}, ""))
		r.refuse(contractEntry(haproxy.AddEntry, haproxy.Key{Table: haproxy.Hosts, Name: "unsafe.test/"}, text))
	}
	r.equal("the state", before, r.read(haproxy.Query{All: true}))
}

func (r *contractRig) certificateLife() {
	text, err := haproxytest.Certificate("contract.test")
	contractMust(r.t, err)
	certificate := &haproxy.Certificate{Name: "contract-1.pem", PEM: text}
	add := haproxy.Command{Verb: haproxy.AddCertificate, Certificate: certificate}
	if !r.can.Certificates {
		r.refuse(add)
		return
	}
	before := r.read(haproxy.Query{All: true}).Certificates
	if r.lb != nil { // What a pass leaves that is killed at its first step.
		r.command("new ssl cert " + certificate.Name)
	}
	for round := range 2 {
		r.twice(add)
		r.equal("certificates", append(slices.Clone(before), haproxy.Certificate{Name: certificate.Name}), r.read(haproxy.Query{All: true}).Certificates)
		if round == 1 && r.lb != nil { // What two pacers leave that add it at once.
			r.command("add ssl crt-list " + layout.CertificateList + " " + certificate.Name)
		}
		r.twice(haproxy.Command{Verb: haproxy.DeleteCertificate, Certificate: certificate})
		r.equal("certificates", before, r.read(haproxy.Query{All: true}).Certificates)
	}
	r.authorityLife(*certificate)
}

func (r *contractRig) authorityLife(certificate haproxy.Certificate) {
	block, _ := pem.Decode(certificate.PEM)
	authority := &haproxy.Certificate{Name: "pacer-ca.contract.pem", PEM: pem.EncodeToMemory(block)}
	if r.lb != nil { // What a pass leaves that is killed half way.
		r.command("new ssl ca-file " + authority.Name)
		r.command("set ssl ca-file " + authority.Name + " <<\n" + string(authority.PEM))
		r.equal("the certificates of a half-made authority", 0, r.read(haproxy.Query{All: true}).Authorities[authority.Name])
	}
	r.twice(haproxy.Command{Verb: haproxy.AddAuthority, Certificate: authority})
	certificate.Hosts, certificate.Authority = []string{"contract.test", "*.contract.test"}, authority.Name
	r.twice(haproxy.Command{Verb: haproxy.AddCertificate, Certificate: &certificate})
	state := r.read(haproxy.Query{All: true})
	r.equal("the authority's certificates", 1, state.Authorities[authority.Name])
	r.equal("the line", certificate.Line(), haproxy.FindCertificate(state.Certificates, certificate.Name).Line())
	r.twice(haproxy.Command{Verb: haproxy.DeleteCertificate, Certificate: &certificate})
	r.twice(haproxy.Command{Verb: haproxy.DeleteAuthority, Certificate: authority})
	r.equal("the certificates of a deleted authority", 0, r.read(haproxy.Query{All: true}).Authorities[authority.Name])
}
