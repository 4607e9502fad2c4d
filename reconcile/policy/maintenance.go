package policy

// Maintenance answers 503 in place of the tasks, with the [ErrorPage] if the service has one.
var Maintenance = &Policy{
	Name:   "maintenance",
	Label:  "PACER_{n}_MAINTENANCE",
	Effect: "answers every request with 503",
	Stage:  StageMaintenance,
	Needs:  NeedsHTTP,

	Restricts: true,

	Parse: parseSwitch,
	Rules: Rules{Request: `
    http-request return status 503 default-errorfiles if {{asked}}`,
	},
	Answer: func(Setting, Request) Answer { return Answer{503, "the app is in maintenance"} },
	Examples: []Example{
		{Value: "true", Path: "/", WantStatus: 503},
		{Value: "false", Path: "/", WantStatus: 200, WantPath: "/"},
	},
}
