package labels

import (
	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile/policy"
)

// labelSpec describes a label, and is zero for an unknown one. docs/labels.md is held to this table by a test.
type labelSpec struct {
	// effect is what the label does when nothing is wrong with it.
	effect string
	// text is set for a label that holds HAProxy configuration.
	text textKind
	// isSecret keeps a plain value out of all output.
	isSecret bool
	// letters are those of its name, by which a [slip] is found.
	letters string
}

// textKind says how a label that holds HAProxy configuration is judged.
type textKind uint8

const (
	noText textKind = iota
	// accessText is taken to restrict access, whatever it says.
	accessText
	// templateText is read line by line.
	templateText
	// deadText is never read by marathon-lb either.
	deadText
)

// labelTable has every label by name, in which {n} stands for the position of a port.
var labelTable = withPolicies(textLabels())

// define adds a label to the table, and returns its name.
func define(name, effect string) string {
	letters, _ := lettersAndPort(name)
	labelTable[name] = labelSpec{effect: effect, letters: letters}
	return name
}

func withPolicies(table map[string]labelSpec) map[string]labelSpec {
	for _, p := range policy.All() {
		for name, effect := range map[string]string{p.Label: p.Effect, p.SecondLabel: p.SecondEffect} {
			if letters, _ := lettersAndPort(name); name != "" {
				table[name] = labelSpec{effect: effect, isSecret: p.IsSecret, letters: letters}
			}
		}
	}
	return table
}

// The other labels that hold a plain value.
var (
	labelGroup           = define("HAPROXY_GROUP", "names the load balancers that serve the app")
	labelDeployment      = define("HAPROXY_DEPLOYMENT_GROUP", "shares backends with the other apps of the group")
	labelStartedAt       = define("HAPROXY_DEPLOYMENT_STARTED_AT", "tells the group's old app from its new one")
	labelTargetInstances = define("HAPROXY_DEPLOYMENT_TARGET_INSTANCES", "sets how many tasks the group keeps serving")
	labelNewInstances    = define("HAPROXY_DEPLOYMENT_NEW_INSTANCES", "makes the target number of instances count")
	labelShare           = define("PACER_SHARE", "sets the app's share of its group's traffic")

	_ = define("HAPROXY_DEPLOYMENT_COLOUR", "none: it is for deployment scripts")
	_ = define("HAPROXY_DEPLOYMENT_ALT_PORT", "none: it is for deployment scripts")
	_ = define("HAPROXY_APP_ID", "none: it is for deployment scripts")

	labelPortGroup   = define("HAPROXY_{n}_GROUP", "names the load balancers that serve the port")
	labelEnabled     = define("HAPROXY_{n}_ENABLED", "turns the port on")
	labelVhost       = define("HAPROXY_{n}_VHOST", "routes these hosts to the port")
	labelPath        = define("HAPROXY_{n}_PATH", "limits the hosts' routes to these path prefixes")
	labelPriority    = define("HAPROXY_{n}_BACKEND_WEIGHT", "decides which app gets a route that several ask for")
	labelPort        = define("HAPROXY_{n}_PORT", "sets the service port")
	labelBindAddr    = define("HAPROXY_{n}_BIND_ADDR", "limits the service port to this address")
	labelCertificate = define("HAPROXY_{n}_SSL_CERT", "turns on TLS for the service port, with a certificate chosen by SNI")
	labelMode        = define("HAPROXY_{n}_MODE", "sets the backend's mode")
	labelBalance     = define("HAPROXY_{n}_BALANCE", "sets the balancing algorithm")
	labelSticky      = define("HAPROXY_{n}_STICKY", "keeps a client on one task, by cookie")
	labelCheckPort   = define("HAPROXY_{n}_BACKEND_HEALTHCHECK_PORT_INDEX", "sends health checks to another port")

	labelCheckHost = define("PACER_{n}_CHECK_HOST", "sets the Host header of health checks")
	labelMaxConn   = define("PACER_{n}_MAXCONN", "limits the connections to each task")
	labelSendProxy = define("PACER_{n}_SEND_PROXY", "begins each connection to a task with a PROXY header")
	labelWeight    = define("PACER_{n}_WEIGHT", "sets each task's weight")
	labelSlowStart = define("PACER_{n}_SLOWSTART", "raises a new task's traffic slowly, over this time")
	labelEject     = define("PACER_{n}_EJECT", "says whether a task or a canary that fails far more requests than the others is taken out")
	labelTLS       = define("PACER_{n}_TLS", "routes the hosts by SNI, and leaves TLS to the tasks")
	labelTaskCA    = define("PACER_{n}_TASK_CA", "speaks TLS to the tasks, and verifies their certificates against this authority")
	labelTaskName  = define("PACER_{n}_TASK_NAME", "speaks TLS to the tasks, and asks them for this name")
	labelRegistry  = define("PACER_{n}_ZK_PATH", "serves only the tasks registered at this ZooKeeper path")
	labelProbe     = define("PACER_{n}_PROBE", "serves only the tasks that answer as a serving ZooKeeper")
)

var labelAuth, labelUsers = policy.Password.Label, policy.Password.SecondLabel

// The labels that hold configuration and are read by name.
const (
	labelServerLine  = "HAPROXY_{n}_BACKEND_SERVER_OPTIONS"
	labelFrontend    = "HAPROXY_{n}_FRONTEND_HEAD"
	labelBindOptions = "HAPROXY_{n}_BIND_OPTIONS"
)

func textLabels() map[string]labelSpec {
	table := map[string]labelSpec{}
	add := func(spec labelSpec, names ...string) {
		for _, name := range names {
			spec.letters, _ = lettersAndPort(portPrefix + name)
			table[portPrefix+name] = spec
		}
	}
	add(labelSpec{effect: "each of its lines is applied, or changes nothing", text: templateText}, template.Names()...)
	add(labelSpec{text: accessText},
		"USERLIST_HEAD", "HTTP_FRONTEND_ACL_WITH_AUTH", "HTTP_FRONTEND_ACL_WITH_AUTH_AND_PATH", "HTTP_FRONTEND_ACL_ONLY_WITH_PATH_AND_AUTH",
		"HTTP_FRONTEND_ROUTING_ONLY_WITH_AUTH", "HTTP_FRONTEND_ROUTING_ONLY_WITH_PATH_AND_AUTH",
		"HTTPS_FRONTEND_ACL_WITH_AUTH", "HTTPS_FRONTEND_ACL_WITH_AUTH_AND_PATH")
	add(labelSpec{text: deadText},
		"MAP_HTTP_FRONTEND_ACL", "MAP_HTTP_FRONTEND_ACL_ONLY", "MAP_HTTP_FRONTEND_APPID_ACL", "MAP_HTTPS_FRONTEND_ACL")
	return table
}
