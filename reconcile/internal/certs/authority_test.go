package certs

import (
	"strings"
	"testing"
)

func TestANameStandsForOneFileOrNone(t *testing.T) {
	for _, c := range []struct{ files, name, want string }{
		{"ca.pem", "CA.pem", `ca.pem" is bad`},
		{"ca.pem", "/etc/ssl/shop/ca.pem", `DIR/ca.pem" is bad`},
		{"ca.pem shop/ca.pem", "/etc/ssl/ca.pem", `DIR/ca.pem" is bad`},
		{"ca.pem shop/ca.pem", "DIR/ca.pem", `DIR/ca.pem" is bad`},
		{"ca.pem shop/ca.pem", "shop/ca.pem", `shop/ca.pem" is bad`},
		{"shop/ca.pem", "/etc/ssl/Shop/ca.pem", `shop/ca.pem" is bad`},
		{"ca.pem", "shop/ca.pem", "finds no"},
		{"ca.pem", "DIR/bank/ca.pem", "finds no"},
		{"ca.pem", "../cas/ca.pem", "finds no"},
		{"ca.pem shop/ca.pem", "/etc/ssl/shop/ca.pem", "could mean"},
		{"CA.pem shop/ca.pem", "/etc/ssl/Shop/ca.pem", "could mean"},
		{"ca.pem shop/other.pem", "/etc/ssl/shop/ca.pem", "could mean"},
		{"team.pem Team.pem", "team.pem", "letter case"},
		{"shop/ca.pem Shop/ca.pem", "/etc/ssl/shop/ca.pem", "letter case"},
	} {
		// The files are empty, so the error names the one that is found.
		files := tree{}
		for file := range strings.FieldsSeq(c.files) {
			files[file] = ""
		}
		dir := write(t, files)
		_, err := ReadAuthorities(dir + "/").Find(strings.Replace(c.name, "DIR", dir, 1))
		if err == nil || !strings.Contains(err.Error(), strings.Replace(c.want, "DIR", dir, 1)) {
			t.Errorf("%s among %s: %v, want %s", c.name, c.files, err, c.want)
		}
	}
}
