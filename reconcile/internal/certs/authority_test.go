package certs

import "testing"

func TestANameStandsForOneFileWhicheverExists(t *testing.T) {
	all := &Authorities{dir: "/etc/pacer/cas/", subfolders: []string{"shop"}, byFile: map[string]*Authority{"ca.pem": {File: "ca.pem"}}}
	for name, isFound := range map[string]bool{
		"ca.pem": true, "CA.pem": true, "/etc/ssl/ca.pem": true, "/etc/pacer/cas/ca.pem": true,
		"shop/ca.pem": false, "/etc/ssl/shop/ca.pem": false, "/etc/pacer/cas/bank/ca.pem": false, "../cas/ca.pem": false,
	} {
		if _, err := all.Find(name); (err == nil) != isFound {
			t.Errorf("%s: %v", name, err)
		}
	}
}
