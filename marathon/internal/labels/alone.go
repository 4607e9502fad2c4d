package labels

import (
	"fmt"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// A made-up app has at least standInPorts, whose numbers begin at standInPort. Few apps ask for one that is so high.
const standInPorts, standInPort = 16, 64_000

// foundation is a port's label that others need. Its key and its value are formats for the port's position.
type foundation struct{ key, value string }

var foundations = []foundation{{"HAPROXY_%d_VHOST", "port%d.invalid"}, {"PACER_%d_CORS_ORIGINS", "https://port%d.invalid"}}

// CheckAlone returns the problems that some operators' labels would have in any app. It tries them on apps
// with more and more of the labels that others build on.
func CheckAlone(id string, overrides app.Overrides) (problems []app.Problem) {
	ports := standInPorts
	for _, o := range overrides.Sorted() {
		if err := mayOverride(&workload.Workload{}, o); err != nil {
			problems = append(problems, cannotApply(id, o, err))
		}
		_, port := splitKey(o.Label)
		ports = max(ports, min(port+1, MaxPorts))
	}
	if problems != nil {
		return problems
	}
	reader := NewReader([]string{app.AnyGroup}, false, nil)
	for n := range len(foundations) + 1 {
		problems = reader.Read(withLabels(standIn(id, ports, foundations[:n]), overrides.Sorted())).App.Problems
		if problems == nil {
			break
		}
	}
	return problems
}

func standIn(id string, ports int, labels []foundation) *workload.Workload {
	w := &workload.Workload{
		ID: id, Kind: workload.AppKind, Definition: &workload.Definition{},
		Labels: workload.Settings{labelDeployment: workload.Value(id), labelTargetInstances: "1"},
	}
	for n := range ports {
		w.Definition.Ports = append(w.Definition.Ports, workload.Port{Service: uint16(standInPort + n)})
		for _, l := range labels {
			w.Labels[fmt.Sprintf(l.key, n)] = workload.Value(fmt.Sprintf(l.value, n))
		}
	}
	return w
}
