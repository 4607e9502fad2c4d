package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/zkhealth"
)

type zkCmd struct {
	Probe zkProbeCmd `cmd:"" help:"Ask ZooKeeper servers whether they are serving."`
}

type zkProbeCmd struct {
	Members []string      `arg:"" optional:"" name:"host:port" default:"127.0.0.1:2181" help:"Members to probe, or a zk:// URL (default: ${default})."`
	Require string        `enum:"alive,serving,quorum" default:"serving" help:"What it takes to pass: every member alive, every member serving, or a quorum."`
	Timeout time.Duration `default:"2s" help:"How long to wait for the answers."`
	Output  string        `enum:"text,json" default:"text" help:"Format of the result: text or json."`

	cluster.ZKTLSFlags
}

func (*zkProbeCmd) Help() string {
	return `Prints a line for each member. Exits 0 if the requirement is met, and 1 if not.

Examples:

  pacer zk probe                              # readiness of the local server
  pacer zk probe --require alive              # its liveness, with or without a quorum
  pacer zk probe --require quorum zk1 zk2 zk3`
}

// zkProbeResult is the JSON output.
type zkProbeResult struct {
	OK      bool              `json:"ok"`
	Require string            `json:"require"`
	Quorum  zkhealth.Verdict  `json:"quorum"`
	Members []zkhealth.Member `json:"members"`
}

func (c *zkProbeCmd) Run(ctx context.Context, term *console.Terminal) error {
	if c.Timeout <= 0 {
		return console.Usagef("--timeout must be more than zero, such as 2s")
	}
	ensemble, err := c.ensemble()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	result := c.judge(ensemble.Probe(ctx))

	if c.Output == "json" {
		encoder := json.NewEncoder(term.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(result)
	} else {
		_, err = io.WriteString(term.Stdout, result.text())
	}
	if err == nil && !result.OK {
		return console.ExitFailed
	}
	return err
}

func (c *zkProbeCmd) ensemble() (ensemble zkhealth.Ensemble, err error) {
	if members := strings.Join(c.Members, ","); strings.Contains(members, "://") {
		ensemble, err = zkhealth.ParseURL(members)
	} else {
		ensemble.Hosts, err = zkhealth.ParseHosts(members)
	}
	if err != nil {
		return ensemble, console.Usagef("%v", err)
	}
	ensemble.TLS, err = c.TLS()
	return ensemble, err
}

func (c *zkProbeCmd) judge(members []zkhealth.Member) zkProbeResult {
	result := zkProbeResult{Require: c.Require, Quorum: zkhealth.Quorum(members), Members: members}
	switch c.Require {
	case "quorum":
		result.OK = result.Quorum == zkhealth.Yes
	case "alive":
		result.OK = !slices.ContainsFunc(members, func(m zkhealth.Member) bool { return !m.State.Alive() })
	default:
		result.OK = !slices.ContainsFunc(members, func(m zkhealth.Member) bool { return !m.State.Serving() })
	}
	return result
}

func (r zkProbeResult) text() string {
	var text strings.Builder
	for _, member := range r.Members {
		fmt.Fprintf(&text, "%s %s", member.Host, member.State)
		if member.Detail != "" {
			fmt.Fprintf(&text, " (%s)", member.Detail)
		}
		text.WriteByte('\n')
	}
	if r.Require == "quorum" {
		fmt.Fprintf(&text, "quorum: %s\n", r.Quorum)
	}
	return text.String()
}
