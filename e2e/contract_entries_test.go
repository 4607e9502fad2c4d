package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/layout"
)

func (r *contractRig) entries() {
	for _, key := range []reconcile.Key{
		{Table: reconcile.Hosts, Name: "contract.test/"},
		{Table: reconcile.Hosts, Name: "contract.test:8080/a%20b//../c+d"},
		{Table: reconcile.Ports, Name: "::1:10000"},
		{Table: reconcile.AppIDs, Name: "/contract/web"},
		{Table: reconcile.Allow, Name: "contract_1/00FF"},
		{Table: reconcile.Services, Name: "contract_1"},
	} {
		// HAProxy searches some tables by prefix, so a look-up of the longer key finds the shorter.
		longer := reconcile.Key{Table: key.Table, Name: key.Name + "0"}
		r.refuse(contractEntry(reconcile.SetEntry, key, "too|early"))
		r.twice(contractEntry(reconcile.AddEntry, key, "first|a"))
		r.twice(contractEntry(reconcile.AddEntry, key, "rival|b"))
		r.expectEntries(map[reconcile.Key]string{key: "first|a"}, key, longer)

		r.twice(contractEntry(reconcile.AddEntry, longer, "longer"))
		r.twice(contractEntry(reconcile.SetEntry, key, "new|/to?a=b,c&d"))
		r.expectEntries(map[reconcile.Key]string{key: "new|/to?a=b,c&d", longer: "longer"}, key, longer)

		r.twice(contractEntry(reconcile.DeleteEntry, longer, ""))
		r.expectEntries(map[reconcile.Key]string{key: "new|/to?a=b,c&d"}, key, longer)
		r.twice(contractEntry(reconcile.DeleteEntry, key, ""))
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
	key := reconcile.Key{Table: reconcile.Hosts, Name: name}
	r.twice(contractEntry(reconcile.AddEntry, key, "wild"))
	r.expectEntries(map[reconcile.Key]string{key: "wild"}, key)
	if name[0] == '*' && slices.Contains(dataplaneapi.Releases(), strings.TrimPrefix(r.name, "API ")) {
		for _, err := range r.send(contractEntry(reconcile.SetEntry, key, "new"), contractEntry(reconcile.DeleteEntry, key, "")) {
			contractSays(r.t, err, "can neither change nor delete")
		}
		r.expectEntries(map[reconcile.Key]string{key: "wild"}, key)
		r.command("del map " + layout.Map(key.Table) + " " + key.Name)
		return
	}
	r.twice(contractEntry(reconcile.SetEntry, key, "new"))
	r.expectEntries(map[reconcile.Key]string{key: "new"}, key)
	r.twice(contractEntry(reconcile.DeleteEntry, key, ""))
	r.expectEntries(nil, key)
}

func (r *contractRig) duplicates() {
	for _, key := range []reconcile.Key{{Table: reconcile.Hosts, Name: "twice.test/"}, {Table: reconcile.Owners, Name: "twice_1"}} {
		for _, value := range []string{"first", "second", "third"} {
			r.command(fmt.Sprintf("add map %s %s %s", layout.Map(key.Table), key.Name, value))
		}
		r.expectEntries(map[reconcile.Key]string{key: "first"}, key)
		contractMust(r.t, r.send(contractEntry(reconcile.DeleteEntry, key, ""))[0])
		r.expectEntries(nil, key)
	}
}

func (r *contractRig) unsafeText() {
	before := r.read(reconcile.Query{All: true})
	for _, text := range []string{"", "a b", "a;b", "a\nb", "a\r", `a\`, "<<", "#1"} {
		spec := &reconcile.ServerSpec{Name: text, Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1}
		r.refuse(contractCommand(reconcile.AddServer, contractHTTP, spec))
		r.refuse(contractCommand(reconcile.DeleteServer, text, &reconcile.ServerSpec{Name: "any"}))
		r.refuse(contractEntry(reconcile.AddEntry, reconcile.Key{Table: reconcile.Hosts, Name: text}, "value"))
		r.refuse(contractEntry(reconcile.DeleteEntry, reconcile.Key{Table: reconcile.Hosts, Name: text}, ""))
		r.refuse(contractEntry(reconcile.AddEntry, reconcile.Key{Table: reconcile.Hosts, Name: "unsafe.test/"}, text))
	}
	r.equal("the state", before, r.read(reconcile.Query{All: true}))
}

func (r *contractRig) certificateLife() {
	text, err := haproxytest.Certificate("contract.test")
	contractMust(r.t, err)
	certificate := &reconcile.Certificate{Name: "contract-1.pem", PEM: text}
	add := reconcile.Command{Verb: reconcile.AddCertificate, Certificate: certificate}
	if !r.can.Certificates {
		r.refuse(add)
		return
	}
	before := r.read(reconcile.Query{All: true}).Certificates
	if r.lb != nil { // What a pass leaves that is killed at its first step.
		r.command("new ssl cert " + certificate.Name)
	}
	for round := range 2 {
		r.twice(add)
		r.equal("certificates", append(slices.Clone(before), certificate.Name), r.read(reconcile.Query{All: true}).Certificates)
		if round == 1 && r.lb != nil { // What two pacers leave that add it at once.
			r.command("add ssl crt-list " + layout.CertificateList + " " + certificate.Name)
		}
		r.twice(reconcile.Command{Verb: reconcile.DeleteCertificate, Certificate: certificate})
		r.equal("certificates", before, r.read(reconcile.Query{All: true}).Certificates)
	}
}
