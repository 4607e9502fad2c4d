package policy

// HSTS tells browsers to use only HTTPS for half a year, as marathon-lb does. An operator's own time wins.
var HSTS = &Policy{
	Name:   "hsts",
	Label:  "HAPROXY_{n}_USE_HSTS",
	Effect: "adds Strict-Transport-Security to responses",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	Parse: parseSwitch,
	Rules: Rules{Response: `
    http-after-response set-header Strict-Transport-Security max-age=15768000 if {{asked}}{{if .HasSiteHSTS}} !{ srv_id -m found }{{end}}`,
	},
	Examples: []Example{
		{Value: "true", Path: "/", WantStatus: 200, WantPath: "/", WantHeader: "Strict-Transport-Security: max-age=15768000"},
	},
}
