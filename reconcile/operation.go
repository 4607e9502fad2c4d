package reconcile

// Operation is one real difference between what HAProxy has and what it should have.
type Operation struct {
	Op      Op     `json:"op"`
	Service string `json:"service"`
	// Backend is set if it is not named after the service.
	Backend     string `json:"backend,omitempty"`
	Server      string `json:"server,omitempty"`
	Address     string `json:"address,omitempty"`
	Weight      *int   `json:"weight,omitempty"`
	Route       string `json:"route,omitempty"`
	Certificate string `json:"certificate,omitempty"`
	// Reason says why the operation is needed or, if it is held, why it is.
	Reason string `json:"reason"`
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
	OpSetWeight     Op = "set-weight"
	OpSetRoute      Op = "set-route"
	OpRemoveRoute   Op = "remove-route"
	// OpSetRules changes a service's allow list, HTTP options or check path.
	OpSetRules          Op = "set-rules"
	OpRemoveRules       Op = "remove-rules"
	OpAddCertificate    Op = "add-certificate"
	OpRemoveCertificate Op = "remove-certificate"
)

// phase orders the commands of a pass. A pacer that is killed between any two commands leaves a
// state that is safe, and that the next pass completes.
type phase uint8

const (
	// phaseRevoke takes away access that must not outlast a failure later in the pass.
	phaseRevoke phase = iota
	// phaseClaim comes before the backend, so that one of pacer's never passes for an operator's.
	phaseClaim
	phaseCreate
	// phaseEvict empties a spare of what its last owner left.
	phaseEvict
	phaseAdd
	phaseEnable
	phaseAllow
	phaseRules
	phasePublish
	phaseSwitch
	phaseRoute
	phaseUnroute
	phaseRetire
	phaseDestroy
	phaseRelease
	phases
)

// step is a command, less what its change holds for all of its steps.
type step struct {
	phase phase
	verb  Verb
	key   Key
	value string
}

// loss is what a change does to the number of servers that take traffic.
type loss uint8

const (
	lossNone loss = iota
	// lossGain adds a server.
	lossGain
	// lossCertain removes a server that is known to be dead, or that serves on elsewhere.
	lossCertain
	lossFailing
	lossAbsent
)

// change is an operation with all that it takes to guard it and to carry it out.
type change struct {
	Operation
	steps       []step
	backend     string
	profile     Profile
	server      *ServerSpec
	certificate *Certificate

	// urgent changes go ahead even after another change of their service has failed.
	urgent bool
	loss   loss
	// strands names a service whose held servers would lose their traffic through this change.
	strands string
	// holder is the service that a route is taken from.
	holder string
	// residents, for a change that binds a spare, names the only servers of pacer's that may be in it.
	residents map[string]bool
	err       error
}

func (c *change) command(s step) Command {
	if s.key != (Key{}) {
		return Command{Verb: s.verb, Key: s.key, Value: s.value}
	}
	return Command{Verb: s.verb, Backend: c.backend, Profile: c.profile, Server: c.server, Certificate: c.certificate}
}

// plan is the work for some services.
type plan struct {
	changes []*change
	// problems holds those of each service that has any.
	problems map[string][]Problem
}

// onlyMovesServers reports whether the plan rests on nothing but lists of servers.
func (p plan) onlyMovesServers() bool {
	for _, c := range p.changes {
		if c.server == nil {
			return false
		}
	}
	return true
}
