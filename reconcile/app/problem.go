package app

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Problem is something that an operator must put right. It never stops a pass.
type Problem struct {
	// App is empty for a problem that belongs to no app.
	App  string `json:"app"`
	Code Code   `json:"code"`
	// Message says what is wrong, and what to do.
	Message string `json:"message"`
}

// Code is the stable name of a kind of problem. Sources declare codes of their own.
type Code string

// The problems that planning finds. docs/runbook.md has the remedy for each.
const (
	InvalidService         Code = "invalid-service"
	ServiceClash           Code = "service-clash"
	RouteClash             Code = "route-clash"
	PortClash              Code = "port-clash"
	PortOutOfRange         Code = "port-out-of-range"
	AddressNotBound        Code = "address-not-bound"
	ListenerOff            Code = "listener-off"
	NoBackend              Code = "no-backend"
	NoSpareBackend         Code = "no-spare-backend"
	SpareBorrowed          Code = "spare-borrowed"
	BackendMismatch        Code = "backend-mismatch"
	BackendLeftBehind      Code = "backend-left-behind"
	BackendRefused         Code = "backend-refused"
	BackendLineIgnored     Code = "backend-line-ignored"
	BackendUnused          Code = "backend-unused"
	AccessNotEnforced      Code = "access-not-enforced"
	ShareInexpressible     Code = "share-inexpressible"
	WeightUnsupported      Code = "weight-unsupported"
	CheckUnsupported       Code = "check-unsupported"
	OptionUnsupported      Code = "option-unsupported"
	CertificateUnsupported Code = "certificate-unsupported"
	LeastConnUnsafe        Code = "leastconn-unsafe"
	LastServersKept        Code = "last-servers-kept"
	LastTaskKept           Code = "drain-last-task"
	OverrideIgnored        Code = "override-ignored"
	OverrideOrphaned       Code = "override-orphaned"
	RouteCovered           Code = "route-covered"
	UpgradeNeeded          Code = "upgrade-needed"
	BadCertificate         Code = "bad-certificate"
	CertificateExpired     Code = "certificate-expired"
	CertificateExpiring    Code = "certificate-expiring"
	BadAuthority           Code = "bad-authority"
	NoCertificate          Code = "no-certificate"
)

// Problemf formats a problem's message.
func Problemf(app string, code Code, format string, args ...any) Problem {
	return Problem{App: app, Code: code, Message: fmt.Sprintf(format, args...)}
}

// HowToUpdate words the advice to change HAProxy's configuration. The flags may be empty, for an upgrade.
func HowToUpdate(flags string) string {
	return fmt.Sprintf(`run "%s" and reload HAProxy once`, strings.TrimSpace("pacer config --update --out DIR "+flags))
}

// HowToUpgrade words the steps from an older format of the folder to the present one.
const HowToUpgrade = `stop pacer, run "pacer config --update --out DIR", reload HAProxy, and start pacer`

// SortProblems orders problems and drops repeats. The result is never nil.
func SortProblems(problems []Problem) []Problem {
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Message, b.Message))
	})
	return append([]Problem{}, slices.Compact(problems)...)
}
