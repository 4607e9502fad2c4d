package dataplane_test

import (
	"fmt"
	"log"

	"github.com/pacer/pacer/reconcile/dataplane"
)

func ExampleNew() {
	target, err := dataplane.New(dataplane.Config{URL: "https://pacer:secret@lb1.example.com:5555/v3"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(target)
	// Output: https://lb1.example.com:5555
}
