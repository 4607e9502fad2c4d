package bamboo_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/bamboo"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

func ExampleNew() {
	source, err := bamboo.New(bamboo.Config{
		Ensemble: zkhealth.Ensemble{Hosts: []string{"127.0.0.1:2181"}, Chroot: "/marathon-haproxy/state"},
		Open: func(options marathon.Options) (app.Source, error) {
			return marathon.Saved("apps.json", strings.NewReader(`{"apps": []}`), options)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()

	// The source goes into a reconcile.Config, and its API on a listener. Neither has connected yet.
	reply := httptest.NewRecorder()
	source.API().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/status", nil))
	fmt.Println(reply.Body)
	// Output: OK
}
