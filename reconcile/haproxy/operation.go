package haproxy

import "github.com/pacer/pacer/reconcile/route"

// Operation is one real difference between what HAProxy has and what it should have.
type Operation struct {
	Op      Op     `json:"op"`
	Service string `json:"service"`
	// Backend is set if it is not named after the service.
	Backend string `json:"backend,omitempty"`
	Server  string `json:"server,omitempty"`
	Address string `json:"address,omitempty"`
	Weight  *int   `json:"weight,omitempty"`
	Task    string `json:"task,omitempty"`
	Route   string `json:"route,omitempty"`
	// NewRoute is what Route describes, with its rules, in an [OpSetRoute].
	NewRoute    route.Route `json:"-"`
	Certificate string      `json:"certificate,omitempty"`
	// Reason says why the operation is needed or, if it is held, why it is.
	Reason string `json:"reason"`
	// Closes is set if clients lose a service or a route that an app still asks for.
	Closes bool `json:"closes,omitempty"`
	// Draining is set if a removal has begun, and waits for connections to end.
	Draining bool   `json:"draining,omitempty"`
	Error    string `json:"error,omitempty"`
}

// Op is a kind of operation.
type Op string

// The kinds of operation. More may be added.
const (
	OpAddBackend    Op = "add-backend"
	OpRemoveBackend Op = "remove-backend"
	OpAddServer     Op = "add-server"
	OpRemoveServer  Op = "remove-server"
	OpEnableServer  Op = "enable-server"
	OpDisableServer Op = "disable-server"
	OpStartCheck    Op = "start-check"
	OpStopCheck     Op = "stop-check"
	OpSetWeight     Op = "set-weight"
	// OpAddNotice records in HAProxy that a task is to be killed.
	OpAddNotice    Op = "add-notice"
	OpRemoveNotice Op = "remove-notice"
	// OpAddDrain records a drain in HAProxy. Its task is the drain's target.
	OpAddDrain    Op = "add-drain"
	OpRemoveDrain Op = "remove-drain"
	OpSetRoute    Op = "set-route"
	OpRemoveRoute Op = "remove-route"
	// OpSetRules changes a service's allow list, HTTP options or check path.
	OpSetRules          Op = "set-rules"
	OpRemoveRules       Op = "remove-rules"
	OpAddCertificate    Op = "add-certificate"
	OpRemoveCertificate Op = "remove-certificate"
)

// Identity is equal for two tries of one operation that came to the same.
func (op Operation) Identity() Operation {
	op.Weight, op.Reason, op.NewRoute = nil, "", route.Route{}
	return op
}
