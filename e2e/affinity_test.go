package e2e

import (
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"slices"
	"testing"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// taskOf returns the status, and the task that has answered.
func (c *cluster) taskOf(client *http.Client, port uint16, path string, headers ...string) string {
	reply, err := rig.GetWith(client, c.url(port, path), append(headers, "Host", "shop.test")...)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(reply.Status, " ", reply.Answer.Task)
}

func TestStickyCookies(t *testing.T) {
	onEachTarget(t, nil, func(c *cluster, newApp appMaker) {
		for n, path := range []string{"/", "/chat"} {
			c.deploy(newApp(fmt.Sprint("/app", n), 10000+n, "HAPROXY_0_VHOST", "shop.test", "HAPROXY_0_PATH", path, "HAPROXY_0_STICKY", "true"), 3)
		}
		c.reconcile("--warm-dir", c.dir)
		// browse has one browser visit both apps in turn, by host and by port.
		browse := func() func() string {
			browser := c.stranger()
			browser.Jar, _ = cookiejar.New(nil)
			return func() string {
				return c.taskOf(browser, httpPort, "/") + c.taskOf(browser, httpPort, "/chat") + c.taskOf(browser, 10000, "/") + c.taskOf(browser, 10001, "/")
			}
		}
		cookies := func() (names []string) {
			for _, cookie := range c.expectStatus(http.StatusOK, c.url(10001, "/")).Header.Values("Set-Cookie") {
				names = append(names, regexp.MustCompile(`=[0-9a-f]{10,}`).ReplaceAllString(cookie, "=V"))
			}
			return names
		}
		c.equal("the stock cookies", []string{"mesosphere_server_id=V; path=/", fmt.Sprintf("pacer_server_%d=V; path=/", crc32.ChecksumIEEE([]byte("app1_10001")))}, cookies())
		visit := browse()
		c.equal("the tasks of a second visit", visit(), visit())

		const template = "cookie SID insert indirect nocache httponly attr SameSite=strict"
		for _, step := range []struct{ label, value, cookie string }{
			{"PACER_0_COOKIE", "chat; httponly; Max-Age=60; samesite=lax", "chat=V; Path=/; Max-Age=60; HttpOnly; SameSite=Lax"},
			{"HAPROXY_0_BACKEND_STICKY_OPTIONS", template, "chat=V; Path=/; Max-Age=60; HttpOnly; SameSite=Lax"},
			{"PACER_0_COOKIE", "", "SID=V; Path=/; HttpOnly; SameSite=Strict"},
		} {
			visit = browse()
			c.steadily("with "+step.label, map[string]func() string{"a browser": func() string { return visit()[:3] }}, func() {
				c.relabel("/app1", step.label, step.value)
				c.reconcile("--warm-dir", c.dir)
			})
			c.equal("the cookies with "+step.label, []string{step.cookie}, cookies())
			visit = browse()
			c.equal("the tasks of a second visit", visit(), visit())
		}
		visit = browse()
		before := visit()
		c.startWarm()
		c.equal("the tasks after a warm start", []string{before, before}, []string{visit(), visit()})
		reply := c.expectStatus(http.StatusOK, c.url(10000, "/"), "Cookie", "a=1; mesosphere_server_id=0; b=2")
		c.equal("the cookies that a task gets", "a=1; b=2", reply.Answer.Header.Get("Cookie"))
		c.relabel("/app1", "HAPROXY_0_BACKEND_STICKY_OPTIONS", "")
		c.reconcile()
		c.equal("the number of cookies with no label", 2, len(cookies()))
	})
}

func TestBalancingByAKey(t *testing.T) {
	onEachTarget(t, nil, func(c *cluster, newApp appMaker) {
		c.deploy(newApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.test"), 3)
		c.reconcile()
		client := c.stranger()
		// Each request has a key and some noise, in all the places that could be the key.
		ask := func(port uint16, place string, key, noise int) string {
			values := map[string]int{"path": noise, "header": noise, "parameter": noise}
			values[place] = key
			path := fmt.Sprintf("/%d?uid=%d&id=%d", values["path"], noise, values["parameter"])
			return c.taskOf(client, port, path, "X-User", fmt.Sprint(values["header"]), "A-X-User", fmt.Sprint(noise))
		}
		check := func(place string) (tasks []string) {
			for key := range 24 {
				tasks = append(tasks, ask(httpPort, place, key, 0))
				c.equal(fmt.Sprint("the task for the ", place, " ", key), tasks[key], ask(10000, place, key, key+1))
			}
			if len(slices.Compact(slices.Sorted(slices.Values(tasks)))) < 2 {
				c.t.Errorf("every %s leads to %s", place, tasks[0])
			}
			return tasks
		}
		change := func(balance string) {
			c.steadily("with "+balance, map[string]func() string{"a client": func() string { return ask(httpPort, "", 0, 0)[:3] }}, func() {
				c.relabel("/shop", "HAPROXY_0_BALANCE", balance)
				c.reconcile("--warm-dir", c.dir)
			})
		}
		for place, balance := range map[string]string{"path": "uri", "header": "hdr(x-USER)", "parameter": "url_param id"} {
			change(balance)
			check(place)
		}
		change("hdr(X-User)")
		before := check("header")
		var weights []string
		for _, server := range c.servers(c.backend("shop_10000")) {
			weights = append(weights, server["uweight"])
		}
		c.equal("the weights", []string{"16", "16", "16"}, weights)
		c.startWarm()
		c.equal("the tasks after a warm start", before, check("header"))
		for _, what := range []string{"no key", "no label"} {
			seen := map[string]bool{}
			for range 48 {
				seen[c.taskOf(client, httpPort, "/")] = true
			}
			c.equal("the tasks that are reached with "+what, 3, len(seen))
			change("")
		}
	})
}
