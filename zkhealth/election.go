package zkhealth

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// FindMarathon returns the host:port of each Marathon that stands for election under the ensemble's
// chroot, the leader first. It uses a session of its own, and closes it.
func (e Ensemble) FindMarathon(ctx context.Context) ([]string, error) {
	conn := e.Connect()
	defer conn.Close()
	// Marathon elects with Curator from 1.3 on, and did so with Twitter's library before.
	for _, election := range []string{"/leader-curator", "/leader"} {
		nodes, err := conn.List(ctx, election)
		if err != nil {
			return nil, err
		}
		if hosts := candidates(nodes); len(hosts) > 0 {
			return hosts, nil
		}
	}
	return nil, fmt.Errorf("no Marathon is registered at %s: use the path of Marathon's own --zk flag, usually /marathon, and check that it runs with --ha", e)
}

// The pattern leaves out the "member_-" markers with which Marathon 1.3 keeps older ones from winning.
var candidatePattern = regexp.MustCompile(`(^member_|latch-)[0-9]{10}$`)

func candidates(nodes []Node) []string {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node Node) bool { return !candidatePattern.MatchString(node.Name) })
	sequence := func(node Node) string { return node.Name[len(node.Name)-10:] }
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(sequence(a), sequence(b)) })

	var hosts []string
	seen := map[string]bool{}
	for _, node := range nodes {
		if host, ok := hostPort(trim(string(node.Data))); ok && !seen[host] {
			hosts, seen[host] = append(hosts, host), true
		}
	}
	return hosts
}
