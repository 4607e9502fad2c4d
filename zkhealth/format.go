package zkhealth

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// Each kind of override has a path, and that has a child for each target. All the labels of an app are in one
// node, so that they change together.

const (
	// overrideFormat is the version of a child's JSON. Fields may be added without a new one.
	overrideFormat = 1

	maxTarget = 512
	maxReason = 500
	maxLabels = 32
	// maxLabelValue leaves room, in base64, in the longest command that every HAProxy takes.
	maxLabelValue = 8000
)

func overridesPath(kind app.OverrideKind) string { return "/pacer/" + string(kind) + "s" }

// nodeName escapes the slashes of an app's id or of a range.
func nodeName(target string) string { return url.PathEscape(target) }

// storedNode is a child's JSON. That of an app has only a target besides its labels.
type storedNode struct {
	Format int `json:"format"`
	app.Override
	Labels []storedLabel `json:"labels,omitempty"`
}

type storedLabel struct {
	app.Override
	Text string `json:"value"`
}

func encodeNode(kind app.OverrideKind, target string, overrides app.Overrides) ([]byte, error) {
	stored := storedNode{Format: overrideFormat}
	for _, o := range overrides.Sorted() {
		if err := CheckOverride(o); err != nil {
			return nil, err
		}
		o.Kind = "" // The path tells it.
		stored.Target, stored.Since = target, o.Since
		if kind == app.LabelOverride {
			stored.Labels = append(stored.Labels, storedLabel{o, o.Value})
		} else {
			stored.Override = o
		}
	}
	if len(stored.Labels) > maxLabels {
		return nil, fmt.Errorf("%s would have %d labels, and the limit is %d: put some into its definition", target, len(stored.Labels), maxLabels)
	}
	return json.Marshal(stored)
}

func decodeNode(kind app.OverrideKind, node Node) (app.Overrides, error) {
	var stored storedNode
	err := json.Unmarshal(node.Data, &stored)
	if stored.Format > overrideFormat {
		return nil, fmt.Errorf("the %s of %.80q has format %d, so HAProxy keeps what it has of it: upgrade this pacer", kind, node.Name, stored.Format)
	}
	list := stored.Labels
	if kind != app.LabelOverride {
		list = []storedLabel{{Override: stored.Override}}
	}
	isValid := err == nil && stored.Format == overrideFormat && len(list) > 0 && len(list) <= maxLabels
	overrides := app.Overrides{}
	for _, each := range list {
		o := each.Override
		o.Kind, o.Value = kind, each.Text
		isValid = isValid && nodeName(o.Target) == node.Name && CheckOverride(o) == nil
		overrides[o.OverrideKey] = o
	}
	if !isValid {
		return nil, fmt.Errorf("the node %.80q in %s is not a %s, so HAProxy keeps what it has of it: delete it", node.Name, overridesPath(kind), kind)
	}
	return overrides, nil
}

// overrideList is one read of the overrides of a kind.
type overrideList struct {
	overrides app.Overrides
	// garbled has the targets of the nodes that cannot be understood, and err describes the first.
	garbled []string
	err     error
}

func readOverrides(kind app.OverrideKind, nodes []Node) overrideList {
	var all []app.Override
	var list overrideList
	for _, node := range nodes {
		overrides, err := decodeNode(kind, node)
		if err != nil {
			target, _ := url.PathUnescape(node.Name)
			list.garbled, list.err = append(list.garbled, target), cmp.Or(list.err, err)
		}
		all = append(all, overrides.Sorted()...)
	}
	list.overrides = app.OverridesOf(all...)
	return list
}

var (
	drainTarget = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)
	appID       = regexp.MustCompile(`^(/[a-z0-9][a-z0-9._-]*)+$`)
	labelKey    = regexp.MustCompile(`^[A-Z][A-Z0-9_]{0,99}$`)
)

// CheckOverride says why one cannot be stored. Its target must come from [ParseTarget].
func CheckOverride(o app.Override) error {
	target, err := ParseTarget(o.Kind, o.Target)
	switch isLabel := o.Kind == app.LabelOverride; {
	case err != nil:
		return err
	case target != o.Target:
		return fmt.Errorf("%q must be spelt %s", o.Target, target)
	case len(o.Reason) > maxReason:
		return fmt.Errorf("the reason is longer than %d bytes: shorten it", maxReason)
	case isLabel && !labelKey.MatchString(o.Label), !isLabel && o.Label != "":
		return fmt.Errorf("%.80q is not the key of a label: write one like PACER_SHARE", o.Label)
	case len(o.Value) > maxLabelValue:
		return fmt.Errorf("the value of %s is longer than %d bytes: put it into the app's definition", o.Label, maxLabelValue)
	default:
		return nil
	}
}

// ParseTarget returns the one spelling of what an override of some kind is for.
func ParseTarget(kind app.OverrideKind, text string) (string, error) {
	switch kind {
	case app.LabelOverride:
		return parseAppID(text)
	case app.BlockOverride:
		return parseRange(text)
	default:
		return parseTaskOrAgent(text)
	}
}

func parseTaskOrAgent(text string) (string, error) {
	target := app.DrainName(trim(text))
	if addr, err := netip.ParseAddr(strings.Trim(target, "[]")); err == nil {
		return addr.Unmap().WithZone("").String(), nil
	}
	if len(target) > maxTarget || !drainTarget.MatchString(target) {
		return "", fmt.Errorf("%.80q is neither a task nor an agent: give a task's id, or an agent's name or address with no port", text)
	}
	return target, nil
}

func parseAppID(text string) (string, error) {
	id := "/" + strings.Trim(strings.ToLower(trim(text)), "/")
	if len(id) > maxTarget || !appID.MatchString(id) {
		return "", fmt.Errorf("%.80q is not the id of an app or pod: give one like /shop/web", text)
	}
	return id, nil
}

func parseRange(text string) (string, error) {
	switch prefix := policy.ParseRange(strings.Trim(trim(text), "[]")); {
	case !prefix.IsValid():
		return "", fmt.Errorf("%.80q is not an address or a range: give one like 203.0.113.7 or 203.0.113.0/24", text)
	case prefix.Bits() == 0:
		return "", errors.New("that range has every client: give a narrower one, or put the apps into maintenance with pacer label")
	case prefix.Bits() < 8 && !strings.Contains(text, prefix.Addr().String()+"/"): // As with /2 for /32.
		return "", fmt.Errorf("%.80q would be all of %s: check its length, or write it that way", text, prefix)
	default:
		return prefix.String(), nil
	}
}
