package layout

import "github.com/pacer/pacer/reconcile"

// stateDir holds everything in the folder that changes while pacer runs.
const stateDir = "pacer-state"

// CertificateList is HAProxy's name for pacer's certificate list.
const CertificateList = stateDir + "/certificates.list"

// Map returns HAProxy's name for a table. It is also the file's path within the folder, so the
// folder can be mounted anywhere.
func Map(table reconcile.Table) string {
	if table == reconcile.Layout {
		return "pacer-layout.map"
	}
	return stateDir + "/" + string(table) + ".map"
}

// Section returns the name of the defaults section that backends of a profile are made from.
func Section(profile reconcile.Profile) string {
	return "pacer-" + profile.String()
}
