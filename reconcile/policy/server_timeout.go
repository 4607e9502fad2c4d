package policy

import "fmt"

// ServerTimeout replaces the configuration's "timeout server". In TCP mode, its label chooses a profile instead.
var ServerTimeout = &Policy{
	Name:   "server-timeout",
	Label:  "PACER_{n}_SERVER_TIMEOUT",
	Effect: "sets how long a task may take to answer",
	Stage:  StageRewriting,

	Parse: parseTimeout,
	Rules: Rules{
		Request: `
    http-request set-var(txn.server_timeout) {{value}} if {{asked}}`,
		Backend: `
    http-request set-timeout server var(txn.server_timeout),add(0) if { var(txn.server_timeout) -m found }`,
	},
	Describe: func(s Setting, _ Request) string { return fmt.Sprintf("waits %s for a task's answer", s.Duration()) },
	Examples: []Example{
		{Value: "100ms", Path: "/slow", IsSilent: true, WantStatus: 504, WantPath: "/slow"},
	},
}
