package zkhealth

import (
	"strings"
	"testing"
	"time"
)

// round spells a round of probes with a letter for each member.
func round(letters string) []Member {
	states := map[rune]State{
		'L': Leader, 'F': Follower, 'O': Observer, 'S': Standalone, 'R': ReadOnly, 'N': NotServing,
		'x': Refused, 't': TimedOut, 'e': Empty,
	}
	var members []Member
	for _, letter := range letters {
		members = append(members, Member{State: states[letter]})
	}
	return members
}

func TestQuorum(t *testing.T) {
	for want, cases := range map[Verdict][]string{
		Yes:     {"S", "LFF", "Fxt", "LLF", "NNO", "NNF"},
		No:      {"N", "R", "Nx", "NNx", "NRt", "SSS", "NNxx", "NNNxx"},
		Unknown: {"", "x", "xte", "Nxx", "Sxx", "NNxxx"},
	} {
		for _, letters := range cases {
			if got := Quorum(round(letters)); got != want {
				t.Errorf("%q: got %s, want %s", letters, got, want)
			}
		}
	}
}

func TestTrust(t *testing.T) {
	// Each step takes a second: a round of probes, or a session that is lost, goes silent or is
	// back. A "?" marks the steps after which there is doubt.
	for name, story := range map[string]string{
		"a good start":                   "LFF LFF",
		"a start during an outage":       "NNx? LFx? LFx? LFx? LFx? LFx? LFx",
		"an ordinary election":           "LFF lost? xNN? back? xLF xLF",
		"a follower restarts":            "LFF lost? back LxF",
		"quorum loss outlasts patience":  "LFF NNx? NNx? NNx? NNx? NNx? NNx? NNx? LFx? LFx? LFx? LFx? LFx? LFx",
		"a lone survivor":                "LFF Nxx? Nxx? Nxx? Nxx? Nxx? Nxx? Nxx?",
		"no and unknown take turns":      "LFF NNx? Nxx? NNx? LFx? LFx? LFx? LFx? LFx? LFx",
		"out of reach":                   "LFF xxx? xxx? xxx? xxx? xxx? xxx xxx LFF? LFF? LFF? LFF? LFF? LFF",
		"out of reach for one round":     "S x? S? S? S? S",
		"a session before the probe":     "S lost? x? back? S? S? S",
		"the same after patience":        "S lost? x? x? x? x? x? x x back? S? S? S? S? S? S",
		"a start with no session yet":    "x? x? x? x? x? x back? S? S? S? S? S? S",
		"a frozen leader":                "LFF tFF tFF lost? back? tLF? tLF? tLF",
		"a frozen leader, soon replaced": "LFF lost? back tLF? tLF? tLF? tLF",
		"a silent session":               "LFF silent? back? LFF? LFF? LFF",
		"a long time without a session":  "LFF lost? LFF? LFF? LFF? LFF? LFF back? LFF? LFF? LFF",
	} {
		t.Run(name, func(t *testing.T) {
			now, trust := time.Unix(0, 0), trust{grace: 3 * time.Second, patience: 5 * time.Second}
			if trust.doubt(now) == "" {
				t.Error("no doubt before the first verdict")
			}
			for i, step := range strings.Fields(story) {
				now = now.Add(time.Second)
				event, want := strings.CutSuffix(step, "?")
				switch event {
				case "lost", "silent":
					trust.disconnected(now, event == "silent")
				case "back":
					trust.connected(now)
				default:
					trust.probed(now, round(event))
				}
				if doubt := trust.doubt(now); (doubt != "") != want {
					t.Fatalf("after step %d (%s) the doubt is %q", i, step, doubt)
				}
			}
		})
	}
}
