package e2e

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile/app"
)

// crypt returns the C library's hash, which Perl's function of that name calls.
func crypt(t *testing.T, password, setting string) string {
	t.Helper()
	_, err := exec.LookPath("perl")
	machine.Require(t, err)
	hash, err := exec.Command("perl", "-e", `print crypt(pack("H*", $ARGV[0]), $ARGV[1])`, hex.EncodeToString([]byte(password)), setting).Output()
	if err == nil && !strings.HasPrefix(string(hash), setting) {
		err = errors.New("the C library has no hash like " + setting)
	}
	machine.Require(t, err)
	return string(hash)
}

// statusWith asks a service port from 127.0.1.n.
func (c *cluster) statusWith(n int, port uint16, login string) string {
	return question{sends: []string{"Authorization", loginAs(login)}}.ask(clientAt(netip.AddrFrom4([4]byte{127, 0, 1, byte(n)}), ""), c.url(port, ""))
}

func TestPasswordsAreCheckedAsTheCLibraryDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(length int, pick func() byte) string {
		text := make([]byte, length)
		for i := range text {
			text[i] = pick()
		}
		return string(text)
	}
	var passwords []string
	var users string
	// The lengths lie around those of the digests and their blocks.
	for i, length := range []int{0, 0, 0, 1, 2, 7, 15, 31, 63, 16, 32, 64, 17, 33, 65, 55, 111, 129, 256, 256, 256} {
		const saltCharacters = "./09AZaz+_@%-"
		setting, saltLength := []string{"$1$", "$5$", "$6$"}[i%3], random.IntN(9)
		if setting != "$1$" {
			saltLength *= 2
			setting += []string{"", fmt.Sprintf("rounds=%d$", 1000+random.IntN(500))}[min(i/3, 1)]
		}
		setting += draw(saltLength, func() byte { return saltCharacters[random.IntN(len(saltCharacters))] }) + "$"
		passwords = append(passwords, draw(length, func() byte { return byte(1 + random.IntN(255)) }))
		users += fmt.Sprintf("üser %d:%s\n", i, crypt(t, passwords[i], setting))
	}
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line)})
		c.deploy(webApp("/shop", 10000, "HAPROXY_0_MODE", "http", "PACER_0_USERS", users), 1)
		c.equal("the problems", 0, len(c.reconcile().Problems))
		for i, password := range passwords {
			user := fmt.Sprintf("üser %d:", i)
			got := []string{c.statusWith(i, 10000, user+password), c.statusWith(i, 10000, user+password[min(1, len(password)):]+"\x01\x02"[:max(1, 2-len(password))])}
			c.equal(fmt.Sprintf("the statuses of %q with %q and with another", user, password), []string{"200", "401"}, got)
		}
	})
}

func TestWrongGuessesAreLimited(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line)})
		c.deploy(webApp("/shop", 10000, "HAPROXY_0_MODE", "http", "HAPROXY_0_AUTH", "a:ops:"+saltedHash, "PACER_0_USERS", "dev:"+secondHash+"||qa:"+firstHash), 1)
		c.deploy(webApp("/blog", 10001, "HAPROXY_0_MODE", "http", "HAPROXY_0_AUTH", "a:ops:"+secondHash), 1)
		c.reconcile()
		for range 30 {
			c.equal("the status of an old password", "401", c.statusWith(1, 10000, "ops:old"))
		}
		var crowd sync.WaitGroup
		for range 30 {
			crowd.Go(func() {
				c.equal("the status of a right one, sent many times at once", "200", c.statusWith(1, 10000, "qa:first"))
			})
		}
		crowd.Wait()

		c.equal("the status of a guesser's own login", "200", c.statusWith(2, 10000, "ops:first"))
		c.await(func() error {
			minute, guesses := time.Now().Unix()/60, 0
			for guesses < 30 && c.statusWith(2, 10000, fmt.Sprint([]string{"ops", "nobody"}[guesses%2], ":", guesses)) == "401" {
				guesses++
			}
			got := []any{guesses, c.statusWith(2, 10000, "qa:first"), c.statusWith(2, 10000, "ops:first")}
			if time.Now().Unix()/60 != minute {
				return errors.New("the count has begun again meanwhile")
			}
			c.equal("the guesses that were checked, and the statuses of another's login and of its own", []any{10, "429", "200"}, got)
			return nil
		})
		c.equal("the statuses at another app and of another client", []string{"200", "200"}, []string{c.statusWith(2, 10001, "ops:second"), c.statusWith(3, 10000, "dev:second")})
		c.equal("the status of another app's known login", "401", c.statusWith(3, 10000, "ops:second"))
	})
}

func TestNoHashIsShown(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{config: fewSpares("3.4")})
	const bcrypt, token = "$2y$05$abcdefghijklmnopqrstuvabcdefghijklmnopqrstuvwxyz01234", "t0k3n-of-the-app"
	d.deploy(webApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.test"), 1)
	d.deploy(webApp("/other", 10001, "HAPROXY_0_VHOST", "other.test", "HAPROXY_0_AUTH", "a:ops:"+bcrypt), 1)
	d.deploy(webApp("/users", 10002, "HAPROXY_0_VHOST", "users.test", "HAPROXY_0_AUTH", "a:ops:"+firstHash, "PACER_0_USERS", "dev:"+bcrypt), 1)
	admin := netip.AddrPortFrom(d.addr, adminPort).String()
	d.start("--listen", admin, "--log-level", "debug")
	for range 4 { // The later saves are made from earlier ones, which had no secret.
		d.awaitSaved(d.dir, d.grow("/shop").Addr.String(), true)
	}
	d.relabel("/shop", "HAPROXY_0_AUTH", "a:ops:"+firstHash, "PACER_0_REQUEST_HEADERS", "X-Token: "+token)
	d.awaitStatus(http.StatusUnauthorized, d.url(10000, "/"))
	d.awaitSaved(d.dir, d.grow("/shop").Addr.String(), true)

	plan := d.once("plan")
	d.expectProblem(plan, "/other", "needs-declared-backend", "openssl passwd -6")
	d.expectProblem(plan, "/users", "bad-label", "PACER_0_USERS", "openssl passwd -6")
	d.expectStatus(http.StatusServiceUnavailable, d.url(httpPort, "/"), "Host", "other.test")
	d.expectStatus(http.StatusServiceUnavailable, d.url(httpPort, "/"), "Host", "users.test")

	shown := plan.Stdout + d.sidecar.Log() + d.haproxy.Log()
	for _, subject := range []string{"/shop", "/other", "/users", "http://shop.test/"} {
		shown += d.pacer.Run("explain", subject, "--sidecar", "http://"+admin, "--output", "json").Stdout
	}
	d.says(shown, "HAPROXY_0_AUTH", "asks for a password", "X-Token")
	for _, path := range []string{"/api/v1/status", "/api/v1/apps", "/metrics"} {
		response, err := http.Get("http://" + admin + path)
		d.must(err)
		body, _ := io.ReadAll(response.Body)
		d.equal("the status of "+path, http.StatusOK, response.StatusCode)
		shown += string(body)
	}
	var private string
	d.must(d.sidecar.Stop())
	d.must(filepath.WalkDir(d.dir, func(path string, file fs.DirEntry, err error) error {
		if err != nil || !file.Type().IsRegular() {
			return err
		}
		info, _ := file.Info()
		text, err := os.ReadFile(path)
		if info.Mode()&0o004 != 0 {
			shown += string(text)
		} else {
			private += string(text)
		}
		return err
	}))
	d.says(private, firstHash, "/request-headers ")
	d.keepsSecret(rig.Outcome{Stdout: shown}, firstHash[10:30], bcrypt[10:30], token, "/request-headers ")
}

// No build without Lua is at hand, so the configuration is made to ask for a feature that none has.
func TestWithoutLuaAPasswordClosesItsApp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{line: "2.6", config: fewSpares("2.6"), mutable: []string{"00-pacer.cfg", "95-pacer-frontends.cfg"}})
	c.deploy(webApp("/staff", 10000, "HAPROXY_0_VHOST", "staff.test", "HAPROXY_0_AUTH", "a:ops:"+firstHash), 1)
	c.deploy(webApp("/framed", 10001, "HAPROXY_0_VHOST", "framed.test", "PACER_0_RESPONSE_HEADERS", "X-Frame-Options: DENY"), 1)
	c.deploy(webApp("/cached", 10002, "HAPROXY_0_VHOST", "cached.test", "PACER_0_RESPONSE_HEADERS", "Cache-Control: no-store"), 1)
	c.reconcile()
	text, err := os.ReadFile(filepath.Join(c.dir, "00-pacer.cfg"))
	c.must(err)
	c.save(c.dir, "00-pacer.cfg", []byte(strings.ReplaceAll(string(text), "feature(LUA)", "feature(NONE)")))
	c.must(c.haproxy.Restart())
	c.equal("the status from the save", "503", c.statusWith(1, 10000, "ops:first"))

	r := c.once("reconcile")
	for id, status := range map[string]int{"staff": http.StatusServiceUnavailable, "framed": http.StatusServiceUnavailable, "cached": http.StatusOK} {
		c.expectProblem(r, "/"+id, app.UpgradeNeeded, "lacks Lua")
		c.expectStatus(status, c.url(httpPort, "/"), "Host", id+".test")
	}
}
