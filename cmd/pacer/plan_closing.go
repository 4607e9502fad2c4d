package main

import (
	"slices"

	"github.com/pacer/pacer/reconcile"
)

// closing lists the services and routes that HAProxy serves, that their apps still ask for, and that a
// result's operations close.
func closing(result reconcile.Result) []string {
	var names []string
	for _, op := range result.Operations {
		switch {
		case !op.Closes:
		case op.Route != "":
			names = append(names, op.Route+" of "+op.Service)
		default:
			names = append(names, op.Service)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
