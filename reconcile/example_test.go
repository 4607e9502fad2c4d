package reconcile_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

func ExampleReconciler_Plan() {
	const reply = `{"apps": [{
		"id": "/shop/web", "ports": [10000], "labels": {"HAPROXY_GROUP": "external"},
		"tasks": [{"id": "web.1", "host": "127.0.0.2", "ports": [31000], "state": "TASK_RUNNING"}]
	}]}`
	source, err := marathon.Saved("apps.json", strings.NewReader(reply), marathon.Options{})
	if err != nil {
		log.Fatal(err)
	}
	reconciler, err := reconcile.New(reconcile.Config{Source: source, Targets: []haproxy.Target{layout.Empty()}})
	if err != nil {
		log.Fatal(err)
	}
	results, err := reconciler.Plan(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	for _, op := range results[0].Operations {
		fmt.Println(op.Op, strings.TrimSpace(op.Service+" "+op.Address+op.Route))
	}
	// Output:
	// add-backend shop_web_10000
	// add-server shop_web_10000 127.0.0.2:31000
	// set-route shop_web_10000 port 10000
}
