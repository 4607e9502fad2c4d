package policy

import "fmt"

// TunnelTimeout replaces the configuration's "timeout tunnel". In TCP mode, its label chooses a profile instead.
var TunnelTimeout = &Policy{
	Name:   "tunnel-timeout",
	Label:  "PACER_{n}_TUNNEL_TIMEOUT",
	Effect: "sets how long a WebSocket or tunnel may be idle",
	Stage:  StageRewriting,

	Parse: parseTimeout,
	Rules: Rules{
		Request: `
    http-request set-var(txn.tunnel_timeout) {{value}} if {{asked}}`,
		Backend: `
    http-request set-timeout tunnel var(txn.tunnel_timeout),add(0) if { var(txn.tunnel_timeout) -m found }`,
	},
	Describe: func(s Setting, _ Request) string {
		return fmt.Sprintf("closes a WebSocket or tunnel that is idle for %s", s.Duration())
	},
	Examples: []Example{
		{Value: "100ms", Path: "/socket", IsSilent: true, IsTunnel: true, WantStatus: 101, WantPath: "/socket"},
	},
}
