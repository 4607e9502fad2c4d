package runtimeapi_test

import (
	"fmt"

	"github.com/pacer/pacer/reconcile/runtimeapi"
)

func ExampleNew() {
	for _, address := range []string{"/run/haproxy/admin.sock", "TCP://127.0.0.1:9999", "127.0.0.1:9999"} {
		if target, err := runtimeapi.New(address); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println(target)
		}
	}
	// Output:
	// unix:///run/haproxy/admin.sock
	// tcp://127.0.0.1:9999
	// an address with a port needs a scheme: tcp:// for a socket, or http:// for the Data Plane API
}
