// Package bamboo serves Marathon's apps as Bamboo's stock template does, from the rules that Bamboo
// keeps in ZooKeeper, and offers Bamboo's REST API to edit them. The two can run side by side.
//
// docs/migrating-from-bamboo.md lists what is the same and what differs.
package bamboo

import (
	"github.com/pacer/pacer/reconcile/app"
)

// The problems that this package reports. docs/runbook.md has the remedy for each.
const (
	// RuleUntranslatable is a rule that leads no request to its app.
	RuleUntranslatable app.Code = "bamboo-rule-untranslatable"
	// RuleNarrowed is a rule whose routes match only some of the requests that it does.
	RuleNarrowed app.Code = "bamboo-rule-narrowed"
	// RuleOverlap is a rule that gets requests which Bamboo gives to an app with a lower id.
	RuleOverlap app.Code = "bamboo-rule-overlap"
	// RulesUnreadable means that the last rules read stand in for the current ones.
	RulesUnreadable app.Code = "bamboo-rules-unreadable"
	// BadTCPPort is a BAMBOO_TCP_PORT that is no port.
	BadTCPPort app.Code = "bamboo-bad-tcp-port"
)
