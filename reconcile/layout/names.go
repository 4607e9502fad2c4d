package layout

import (
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// stateDir holds everything in the folder that changes while pacer runs.
const stateDir = "pacer-state"

// factsFile holds the layout table. It belongs with the configuration, so the state only links to it:
// the Data Plane API reaches the maps of one folder alone.
const factsFile = "pacer-layout.map"

// CertificateList is HAProxy's name for pacer's certificate list.
const CertificateList = stateDir + "/certificates.list"

// Map returns HAProxy's name for a table. It is also the file's path within the folder, so the
// folder can be mounted anywhere.
func Map(table haproxy.Table) string {
	return stateDir + "/" + string(table) + ".map"
}

// Section returns the name of the defaults section that backends of a profile are made from.
func Section(profile app.Profile) string {
	return "pacer-" + profile.String()
}
