package policy

// ServerTimeout replaces the configuration's "timeout server". In TCP mode, its label chooses a profile instead.
var ServerTimeout = &Policy{
	Name:   "server-timeout",
	Label:  "PACER_{n}_SERVER_TIMEOUT",
	Effect: "sets how long a task may take to answer",
	Stage:  StageLimits,

	Parse: parseTimeout,
	Rules: Rules{Backend: `
    http-request set-timeout server {{value}},add(0) if {{asked}}`,
	},
	Examples: []Example{
		{Value: "100ms", Path: "/slow", IsSilent: true, WantStatus: 504, WantPath: "/slow"},
	},
}
