package policy

// NoRetry keeps HAProxy from sending a GET again after a task has closed the connection with no answer. A
// connection that fails is still tried elsewhere, as no task has seen the request.
var NoRetry = &Policy{
	Name:   "no-retry",
	Label:  "PACER_{n}_RETRY",
	Effect: "never sends a request to a second task",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	Parse: func(text string, _ Port) (Setting, error) {
		retries, err := ParseBool(text)
		if retries {
			return Setting{}, ErrOff
		}
		return Setting{}, err
	},
	Rules: Rules{Request: `
    http-request disable-l7-retry if {{asked}}`,
	},
	Examples: []Example{
		{Value: "false", Path: "/", TaskHangsUp: true, WantStatus: 502, WantPath: "/"},
		{Value: "true", Path: "/", TaskHangsUp: true, WantStatus: 200, WantPath: "/"},
	},
}
