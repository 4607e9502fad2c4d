package layout_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pacer/pacer/reconcile/layout"
)

func ExampleWrite() {
	dir, err := os.MkdirTemp("", "haproxy")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	_, err = layout.Write(context.Background(), dir, layout.Config{
		Socket:       "/run/haproxy/admin.sock",
		HTTPPort:     80,
		ServicePorts: []layout.PortRange{{First: 10000, Last: 10100}},
		Spares:       layout.Spares(256),
	})
	files, _ := filepath.Glob(filepath.Join(dir, "*.cfg"))
	fmt.Println(filepath.Base(files[0]), filepath.Base(files[1]), err)
	// Output: 00-pacer.cfg 90-pacer-backends.cfg <nil>
}
