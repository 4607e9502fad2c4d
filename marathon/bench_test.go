package marathon

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"testing"

	mt "github.com/pacer/pacer/marathon/marathontest"
)

func cluster(b *testing.B, apps int) *mt.Server {
	s := simulate(b, mt.Options{})
	for i := range apps {
		app := web(fmt.Sprint("/team/app-", i), make([]string, 10)...)
		app.Labels["HAPROXY_0_VHOST"], app.HealthChecks = fmt.Sprintf("app-%d.example.com", i), []mt.HealthCheck{{}}
		s.Put(app)
	}
	return s
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

func BenchmarkApps(b *testing.B) {
	for _, apps := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(10*apps, "-tasks"), func(b *testing.B) {
			c := connect(b, Config{URLs: cluster(b, apps).URLs})
			before := liveHeap()
			b.ReportAllocs()
			for b.Loop() {
				readAll(b, c)
			}
			b.ReportMetric(liveHeap()-before, "MiB-kept")
		})
	}
}

// BenchmarkApp sets the read of one app beside a GET that discards the same reply.
func BenchmarkApp(b *testing.B) {
	s := cluster(b, 1)
	b.Run("client", func(b *testing.B) {
		c := connect(b, Config{URLs: s.URLs})
		b.ReportAllocs()
		for b.Loop() {
			readApp(b, c, "/team/app-0")
		}
	})
	b.Run("bare", func(b *testing.B) {
		for b.Loop() {
			reply, err := http.Get(s.URL + "/v2/apps/team/app-0")
			if err != nil {
				b.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, reply.Body)
			_ = reply.Body.Close()
		}
	})
}

func BenchmarkLargeApp(b *testing.B) {
	s := simulate(b, mt.Options{})
	s.Put(web("/large", make([]string, 5000)...))
	c := connect(b, Config{URLs: s.URLs})
	b.ReportAllocs()
	for b.Loop() {
		readApp(b, c, "/large")
	}
}
