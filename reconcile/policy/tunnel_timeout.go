package policy

// TunnelTimeout replaces the configuration's "timeout tunnel". In TCP mode, its label chooses a profile instead.
var TunnelTimeout = &Policy{
	Name:   "tunnel-timeout",
	Label:  "PACER_{n}_TUNNEL_TIMEOUT",
	Effect: "sets how long a WebSocket or tunnel may be idle",
	Stage:  StageLimits,

	Parse: parseTimeout,
	Rules: Rules{Backend: `
    http-request set-timeout tunnel {{value}},add(0) if {{asked}}`,
	},
	Examples: []Example{
		{Value: "100ms", Path: "/socket", IsSilent: true, IsTunnel: true, WantStatus: 101, WantPath: "/socket"},
	},
}
