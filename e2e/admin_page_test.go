package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon/marathontest"
)

const reboundName = "rebound.test"

// browser is a tab of Chromium.
type browser struct {
	*cluster
	tab context.Context
}

func (c *cluster) browse(url string) browser {
	c.t.Helper()
	program, err := machine.Program("chromium", "chromium-browser", "google-chrome")
	machine.Require(c.t, err)
	// The rules leave Chromium no name to look up, so that it talks to nothing but pacer.
	host, _, _ := strings.Cut(strings.TrimPrefix(url, "http://"), ":")
	names := fmt.Sprintf("MAP %s %s, MAP * ~NOTFOUND, EXCLUDE %[2]s", reboundName, host)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.DisableGPU,
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", names))
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	ctx, endProcess := chromedp.NewExecAllocator(ctx, options...)
	tab, closeTab := chromedp.NewContext(ctx)
	c.t.Cleanup(func() { closeTab(); endProcess(); cancel() })
	b := browser{c, tab}
	b.do(chromedp.EmulateViewport(1280, 860), chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	b.must(chromedp.Do(b.tab, steps...))
}

func (b browser) eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+expression+")"))
	b.must(err)
	return text
}

func (b browser) expect(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// awaitText waits until an element shows some phrases, and none of those that begin with "!".
func (b browser) awaitText(selector string, phrases ...string) {
	b.t.Helper()
	b.await(func() error {
		text := b.eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))
		for _, phrase := range phrases {
			if bare, isForbidden := strings.CutPrefix(phrase, "!"); strings.Contains(text, bare) == isForbidden {
				return fmt.Errorf("want %q of %s:\n%s", phrase, selector, text)
			}
		}
		return nil
	})
}

func (b browser) press(keys string)     { b.t.Helper(); b.do(chromedp.KeyEvent(keys)) }
func (b browser) click(selector string) { b.t.Helper(); b.do(chromedp.Click(chromedp.CSS(selector))) }

// search deletes the slash, which chromedp types even though the page has taken the key.
func (b browser) search(text string) { b.t.Helper(); b.press("/" + kb.Backspace + text) }

// look checks that the page fits a screen, and saves a picture if SCREENSHOTS names a folder.
func (b browser) look(name, scheme string, width, height int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
	_, err := chromedp.Call(b.tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	b.must(err)
	b.expect("document.documentElement.scrollWidth <= innerWidth", "true")
	b.expect(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`, fmt.Sprint(scheme == "dark"))
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		picture, err := chromedp.Run(b.tab, chromedp.CaptureScreenshot())
		b.must(err)
		b.must(os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644))
	}
}

func TestStatusPage(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{own: "global\n    stats socket ipv4@ADDR:9999 level admin"})
	c.target = "tcp://" + c.addr.String() + ":9999"
	ensemble, err := zookeeper.StartFor(t, zookeeper.Options{Members: 1})
	c.must(err)
	t.Cleanup(ensemble.Close)
	ids := []string{"/auth", "/billing/api", "/search", "/shop/cart", "/shop/images"}
	for i, id := range ids {
		c.deploy(webApp(id, 10001+i, "HAPROXY_0_VHOST", filepath.Base(id)+".example.com", "PACER_0_MAX_BODY", "1MB"), 2+i%3)
	}
	s := c.runWatched("--zk", ensemble.URL(), "--admin-token", "sesame", "--guard-confirm", "1h")
	b := c.browse(s.url)
	b.awaitText("#verdict", "HAProxy matches Marathon")
	b.awaitText("#parts", "streaming", "standalone", "in step")

	app := webApp("/shop/web", 10000, "HAPROXY_0_VHOST", "shop.example.com")
	app.HealthChecks = []marathontest.HealthCheck{{Path: "/health", Interval: time.Second, MaxFailures: 1}}
	tasks := c.deploy(app, 3)
	b.awaitText("#apps", "/shop/web")
	sick := tasks[2].Listing()
	sick.Health = marathontest.Unhealthy
	c.marathon.PutTask(app.ID, sick)
	b.awaitText("#totals", "6 apps", "16 of 17 tasks")
	b.awaitText("#timeline", "add-server", sick.Host)
	b.click(`#apps [data-id="/shop/web"]`)
	b.awaitText(".detail", sick.ID, "left out its health check is failing")
	b.eval("document.activeElement.blur()")
	traffic := rig.StartTraffic(app.ID, 1, 20*time.Millisecond, c.url(10000, "/"))
	b.awaitText(`#apps [data-id="/shop/web"] .plot`, "/s")
	b.look("light", "light", 1280, 900)
	traffic.Stop()

	// By keyboard alone: search, and close and open the one app that is left.
	b.search("shop.example")
	b.awaitText("#apps", "/shop/web", "!/shop/cart")
	b.press(kb.Tab + kb.Tab + kb.Enter)
	b.awaitText("#apps", "!"+sick.ID)
	b.press(kb.Enter)
	b.awaitText("#apps", sick.ID)

	// A link opens the same view, and a URL finds the app that gets it.
	b.expect("location.hash", "#q=shop.example&app=%2Fshop%2Fweb")
	b.eval(`location.hash = new URLSearchParams({q: "http://auth.example.com/x", app: "/auth"})`)
	b.awaitText("#apps", "HAProxy passes the request to auth_10001", "answers 413 to a body of over 1000000 bytes", "Link to this app", "!/shop/web")
	b.eval(`location.hash = new URLSearchParams({q: "http://www.search.example.com/"})`)
	b.awaitText("#apps", "404", "Almost matches: /search")
	b.look("url", "light", 1280, 900)
	b.eval(`location.hash = new URLSearchParams({q: "shop.example"})`)
	b.awaitText("#apps", "/shop/web")
	b.click(`#apps [data-id="/shop/web"]`)

	const markup = `<img src=x onerror=alert(1)><b>bold</b>`
	c.marathon.Update(app.ID, func(app *marathontest.App) { app.Labels["HAPROXY_0_STICKY"], app.Labels["HAPROXY_<i>"] = markup, "1" })
	b.awaitText(".detail", markup, "HAPROXY_<i>")
	b.awaitText("#trouble", "bad-label", "<img src=x")
	b.expect(`document.querySelectorAll("main :is(img, b, i)").length`, "0")
	b.expect("document.activeElement.dataset.id", app.ID)
	b.expect(`(() => { try { document.body.innerHTML = "<b>" } catch (error) { return error.name } })()`, "TypeError")
	b.expect(`performance.getEntriesByType("resource").every(({name}) => name.startsWith(location.origin))`, "true")
	b.look("phone", "light", 375, 1800)

	for _, task := range tasks {
		task.Sick.Store(true)
	}
	b.awaitText("#verdict", "1 service cannot serve clients")
	b.awaitText(".detail", "HAProxy's health check: Layer7 wrong status: 500")
	b.look("down", "light", 1280, 900)

	c.marathon.Hide(append(ids, app.ID)...)
	b.click("#resync")
	b.awaitText("#sign-in[open]", "admin token")
	b.press("wrong" + kb.Enter)
	b.awaitText("#sign-in[open]", "refused")
	b.press("sesame" + kb.Enter)
	b.awaitText("#verdict", "pacer is holding")
	b.awaitText("#trouble", "until the reason ends")
	b.look("dark", "dark", 1280, 860)
	b.click(`[data-action="release"]`)
	b.click("#agree")
	b.awaitText("#verdict", "HAProxy matches Marathon")
	if backend := c.backend("shop_web_10000"); backend != "" {
		t.Errorf("the release left the backend %s", backend)
	}

	c.must(s.Stop())
	b.awaitText("#verdict", "pacer does not answer")
}

func TestStatusPageEditsRules(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	ensemble, err := zookeeper.StartFor(t, zookeeper.Options{Members: 1})
	c.must(err)
	t.Cleanup(ensemble.Close)
	c.deploy(webApp("/shop/web", 10000), 1)
	s := c.runWatched("--bamboo", ensemble.URL()+"/bamboo")
	b := c.browse(s.url)
	b.awaitText("#rules", "No rule is stored")

	b.click("#rule-id")
	b.press("shop/web" + kb.Tab + "hdr(host) -i shop.example" + kb.Enter)
	b.awaitText("#rules", "/shop/web", "shop.example")
	c.awaitApp("/shop/web", c.url(httpPort, "/"), "Host", "shop.example")
	b.click(`[data-action="editRule"]`)
	b.press(kb.End + ".com" + kb.Enter)
	b.awaitText("#rules", "shop.example.com")
	c.awaitApp("/shop/web", c.url(httpPort, "/"), "Host", "shop.example.com")
	b.look("rules", "light", 1280, 860)

	// The same server under another name is what a rebound page would reach.
	b.do(chromedp.Navigate("http://" + net.JoinHostPort(reboundName, fmt.Sprint(adminPort))))
	b.click(`[data-action="deleteRule"]`)
	b.click("#agree")
	b.awaitText("#notice", "must be addressed to localhost")

	b.do(chromedp.Navigate(s.url))
	b.click(`[data-action="deleteRule"]`)
	b.click("#agree")
	b.awaitText("#rules", "No rule is stored")
	c.awaitApp("/shop/web", c.url(httpPort, "/shop/web"))
}

func TestStatusPageFetchesLittleOfALargeCluster(t *testing.T) {
	t.Parallel()
	c, sink := newCluster(t, setup{}), rig.RunSink(t)
	for i := range 100 {
		app := webApp(fmt.Sprintf("/app%02d", i), 10000+i)
		for j := range 100 {
			app.Tasks = append(app.Tasks, marathontest.Task{ID: fmt.Sprintf("app%02d.%02d", i, j), Host: fmt.Sprintf("127.1.%d.%d", i, j), Ports: []int{sink.Port}, StartedAt: time.Now()})
		}
		c.marathon.Put(app)
	}
	b := c.browse(c.runWatched().url)
	b.awaitText("#totals", "10,000 of 10,000 tasks")
	b.click("#apps > nav button:last-child")
	b.awaitText("#apps", "26–50 of 100 apps", "/app25", "!/app24")
	b.search("127.1.99.77:")
	b.awaitText("#apps", "/app99", "!/app25")
	b.click(`#apps [data-id="/app99"]`)
	b.awaitText(".detail tbody tr", "app99.77")
	b.awaitText(".detail nav", "1–25 of 100 tasks")
	b.expect(`performance.getEntriesByType("resource").filter((r) => r.decodedBodySize > 20000).map((r) => r.name)`, "")
}
