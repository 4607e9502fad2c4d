package labels

import (
	"github.com/pacer/pacer/marathon/internal/template"
)

// labelSpec describes a label, and is zero for an unknown one. docs/labels.md is held to this table by a test.
type labelSpec struct {
	// effect is what the label does when nothing is wrong with it.
	effect string
	// text is set for a label that holds HAProxy configuration.
	text textKind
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

// The labels that are read by name. {n} stands for the position of a port.
const (
	labelGroup           = "HAPROXY_GROUP"
	labelDeployment      = "HAPROXY_DEPLOYMENT_GROUP"
	labelStartedAt       = "HAPROXY_DEPLOYMENT_STARTED_AT"
	labelTargetInstances = "HAPROXY_DEPLOYMENT_TARGET_INSTANCES"
	labelNewInstances    = "HAPROXY_DEPLOYMENT_NEW_INSTANCES"
	labelShare           = "PACER_SHARE"

	labelPortGroup     = "HAPROXY_{n}_GROUP"
	labelEnabled       = "HAPROXY_{n}_ENABLED"
	labelVhost         = "HAPROXY_{n}_VHOST"
	labelPath          = "HAPROXY_{n}_PATH"
	labelPriority      = "HAPROXY_{n}_BACKEND_WEIGHT"
	labelPort          = "HAPROXY_{n}_PORT"
	labelBindAddr      = "HAPROXY_{n}_BIND_ADDR"
	labelCertificate   = "HAPROXY_{n}_SSL_CERT"
	labelMode          = "HAPROXY_{n}_MODE"
	labelBalance       = "HAPROXY_{n}_BALANCE"
	labelSticky        = "HAPROXY_{n}_STICKY"
	labelRedirect      = "HAPROXY_{n}_REDIRECT_TO_HTTPS"
	labelHSTS          = "HAPROXY_{n}_USE_HSTS"
	labelAllow         = "HAPROXY_{n}_BACKEND_NETWORK_ALLOWED_ACL"
	labelStripPrefix   = "HAPROXY_{n}_HTTP_BACKEND_PROXYPASS_PATH"
	labelLocation      = "HAPROXY_{n}_HTTP_BACKEND_REVPROXY_PATH"
	labelRootRedirect  = "HAPROXY_{n}_HTTP_BACKEND_REDIR"
	labelCheckPort     = "HAPROXY_{n}_BACKEND_HEALTHCHECK_PORT_INDEX"
	labelServerLine    = "HAPROXY_{n}_BACKEND_SERVER_OPTIONS"
	labelAuth          = "HAPROXY_{n}_AUTH"
	labelFrontend      = "HAPROXY_{n}_FRONTEND_HEAD"
	labelBindOptions   = "HAPROXY_{n}_BIND_OPTIONS"
	labelCheckHost     = "PACER_{n}_CHECK_HOST"
	labelMaxConn       = "PACER_{n}_MAXCONN"
	labelProtocol      = "PACER_{n}_PROTOCOL"
	labelSendProxy     = "PACER_{n}_SEND_PROXY"
	labelWeight        = "PACER_{n}_WEIGHT"
	labelSlowStart     = "PACER_{n}_SLOWSTART"
	labelServerTimeout = "PACER_{n}_SERVER_TIMEOUT"
	labelTunnelTimeout = "PACER_{n}_TUNNEL_TIMEOUT"
	labelTLS           = "PACER_{n}_TLS"
	labelRegistry      = "PACER_{n}_ZK_PATH"
	labelProbe         = "PACER_{n}_PROBE"
)

var labelTable = withTemplates(map[string]labelSpec{
	labelGroup:           {effect: "names the load balancers that serve the app"},
	labelDeployment:      {effect: "shares backends with the other apps of the group"},
	labelStartedAt:       {effect: "tells the group's old app from its new one"},
	labelTargetInstances: {effect: "sets how many tasks the group keeps serving"},
	labelNewInstances:    {effect: "makes the target number of instances count"},
	labelShare:           {effect: "sets the app's share of its group's traffic"},

	"HAPROXY_DEPLOYMENT_COLOUR":   {effect: "none: it is for deployment scripts"},
	"HAPROXY_DEPLOYMENT_ALT_PORT": {effect: "none: it is for deployment scripts"},
	"HAPROXY_APP_ID":              {effect: "none: it is for deployment scripts"},

	labelPortGroup:    {effect: "names the load balancers that serve the port"},
	labelEnabled:      {effect: "turns the port on"},
	labelVhost:        {effect: "routes these hosts to the port"},
	labelPath:         {effect: "limits the hosts' routes to these path prefixes"},
	labelPriority:     {effect: "decides which app gets a route that several ask for"},
	labelPort:         {effect: "sets the service port"},
	labelBindAddr:     {effect: "limits the service port to this address"},
	labelCertificate:  {effect: "turns on TLS for the service port, with a certificate chosen by SNI"},
	labelMode:         {effect: "sets the backend's mode"},
	labelBalance:      {effect: "sets the balancing algorithm"},
	labelSticky:       {effect: "keeps a client on one task, by cookie"},
	labelRedirect:     {effect: "redirects the hosts' HTTP requests to HTTPS"},
	labelHSTS:         {effect: "adds Strict-Transport-Security to responses"},
	labelAllow:        {effect: "allows only these clients"},
	labelStripPrefix:  {effect: "takes this prefix off request paths"},
	labelLocation:     {effect: "puts this prefix on the service's redirects"},
	labelRootRedirect: {effect: `redirects requests for "/"`},
	labelCheckPort:    {effect: "sends health checks to another port"},

	labelCheckHost:     {effect: "sets the Host header of health checks"},
	labelMaxConn:       {effect: "limits the connections to each task"},
	labelProtocol:      {effect: "sets the version of HTTP that the tasks speak"},
	labelSendProxy:     {effect: "begins each connection to a task with a PROXY header"},
	labelWeight:        {effect: "sets each task's weight"},
	labelSlowStart:     {effect: "raises a new task's traffic slowly, over this time"},
	labelServerTimeout: {effect: "sets how long a task may take to answer"},
	labelTunnelTimeout: {effect: "sets how long a WebSocket or tunnel may be idle"},
	labelTLS:           {effect: "routes the hosts by SNI, and leaves TLS to the tasks"},
	labelRegistry:      {effect: "serves only the tasks registered at this ZooKeeper path"},
	labelProbe:         {effect: "serves only the tasks that answer as a serving ZooKeeper"},
})

func withTemplates(table map[string]labelSpec) map[string]labelSpec {
	add := func(spec labelSpec, names ...string) {
		for _, name := range names {
			table[portPrefix+name] = spec
		}
	}
	add(labelSpec{effect: "each of its lines is applied, or changes nothing", text: templateText}, template.Names()...)
	add(labelSpec{text: accessText},
		"AUTH", "USERLIST_HEAD", "HTTP_FRONTEND_ACL_WITH_AUTH", "HTTP_FRONTEND_ACL_WITH_AUTH_AND_PATH", "HTTP_FRONTEND_ACL_ONLY_WITH_PATH_AND_AUTH",
		"HTTP_FRONTEND_ROUTING_ONLY_WITH_AUTH", "HTTP_FRONTEND_ROUTING_ONLY_WITH_PATH_AND_AUTH",
		"HTTPS_FRONTEND_ACL_WITH_AUTH", "HTTPS_FRONTEND_ACL_WITH_AUTH_AND_PATH")
	add(labelSpec{text: deadText},
		"MAP_HTTP_FRONTEND_ACL", "MAP_HTTP_FRONTEND_ACL_ONLY", "MAP_HTTP_FRONTEND_APPID_ACL", "MAP_HTTPS_FRONTEND_ACL")
	return table
}
