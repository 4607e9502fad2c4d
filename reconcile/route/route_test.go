package route

import (
	"strings"
	"testing"
)

func FuzzForHost(f *testing.F) {
	for _, seed := range [][2]string{{"Shop.Example.com.", "/Cart"}, {"*.a.b", ""}, {"*", "/"}, {"a:80", "/x;y"}, {"a\nb", "<<"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, host, path string) {
		r, err := ForHost(host, path)
		if err != nil {
			return
		}
		key := r.Key()
		if CheckText(key) != nil && len(key) <= MaxText || key != strings.ToLower(key) || key[0] == '#' || key[0] == '/' || !strings.Contains(key, "/") {
			t.Errorf("%q and %q make the key %q", host, path, key)
		}
	})
}
