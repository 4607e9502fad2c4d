package admin

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/zkhealth"
)

func readDoc(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// everyMetric returns pacer's metrics, sorted, each as "name type labels".
func everyMetric(t *testing.T) (metrics []string) {
	t.Helper()
	f := newFixture(loopback, "")
	f.status.Problems = []app.Problem{{Code: "some"}}
	f.status.Targets[0].Layout = &reconcile.LayoutStatus{Spares: map[string]reconcile.SpareCount{"tcp-source": {}}}
	f.status.Targets[0].Certificates = []reconcile.CertificateView{{File: "caf\xe9.pem", State: "served"}}
	f.status.Targets[0].Ejections = []reconcile.EjectionView{{}}
	f.status.Overrides = []reconcile.OverrideView{{}}
	f.traffic = []haproxy.ServiceTraffic{{Service: "web_80", App: "/web", Backend: "web_80"}}
	f.zk.Members = []zkhealth.Member{{Host: "zk1:2181", State: zkhealth.Leader}}
	f.hooks.OnPass(reconcile.Pass{Target: "one", Latency: time.Second, Operations: []haproxy.Operation{{Op: haproxy.OpAddServer}}})
	families, err := f.registry().Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		if name := family.GetName(); !strings.HasPrefix(name, "go_") && !strings.HasPrefix(name, "process_") {
			metrics = append(metrics, fmt.Sprintf("%s %s %s", name, strings.ToLower(family.GetType().String()), strings.Join(labels, ", ")))
		}
	}
	return slices.Sorted(slices.Values(metrics))
}

func TestManualListsEveryMetric(t *testing.T) {
	var documented []string
	for _, row := range regexp.MustCompile("(?m)^\\| `(pacer_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(readDoc(t, "monitoring.md"), -1) {
		documented = append(documented, row[1]+" "+row[2]+" "+strings.TrimSpace(row[3]))
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(documented)), everyMetric(t)); diff != "" {
		t.Errorf("-manual +registry:\n%s", diff)
	}
}

func TestManualListsEveryStatusField(t *testing.T) {
	manual := readDoc(t, "monitoring.md")
	for _, value := range []any{Overview{}, verdict{}, Target{}, app.SourceStatus{}, reconcile.LayoutStatus{}, reconcile.CertificateView{}} {
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" && !strings.Contains(manual, "`"+name+"`") {
				t.Errorf("the manual lacks %s", name)
			}
		}
	}
}

func TestAlertsUseMetricsAndLabelsThatExist(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	if err := yaml.Unmarshal([]byte(readDoc(t, "alerts.yml")), &file); err != nil || len(file.Groups) != 1 || len(file.Groups[0].Rules) == 0 {
		t.Fatalf("%v: %+v", err, file)
	}
	labelsOf := map[string][]string{"up": {"job"}}
	for _, metric := range everyMetric(t) {
		words := strings.Fields(strings.ReplaceAll(metric, ",", ""))
		if words[1] == "histogram" {
			words[0] += "_bucket"
		}
		labelsOf[words[0]] = words[2:]
	}
	metric, label := regexp.MustCompile(`pacer_\w+|^up\b`), regexp.MustCompile(`(?:\$labels\.|\w\{|by \()(\w+)`)
	for _, rule := range file.Groups[0].Rules {
		names := metric.FindAllString(rule.Expr, -1)
		if len(names) == 0 {
			t.Errorf("%s uses no metric", rule.Alert)
		}
		for _, name := range names {
			labels, exists := labelsOf[name]
			if !exists {
				t.Errorf("%s uses %s, which does not exist", rule.Alert, name)
			}
			for _, used := range label.FindAllStringSubmatch(rule.Expr+" "+rule.Annotations.Summary, -1) {
				if used[1] != "instance" && !slices.Contains(labels, used[1]) {
					t.Errorf("%s uses the label %s, which %s lacks", rule.Alert, used[1], name)
				}
			}
		}
	}
}
