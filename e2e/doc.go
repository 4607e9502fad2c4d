// Package e2e tests the built pacer binary against real HAProxy and ZooKeeper, and against
// stand-ins for Marathon and the Data Plane API. "make test" installs what it needs.
package e2e
