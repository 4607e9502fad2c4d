package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/pacer/pacer/marathon/internal/workload"
)

const infoPath = "/v2/info"

// InfoReply is the reply of /v2/info.
type InfoReply struct {
	Version string `json:"version"`
	Leader  string `json:"leader"`
	Config  struct {
		HA       bool     `json:"ha"`
		Features []string `json:"features"`
	} `json:"marathon_config"`
}

// Info returns the URL of the first node that answers, and what it says of its cluster.
func (c *Conn) Info(ctx context.Context) (node string, info InfoReply, err error) {
	err = c.Try(ctx, func(a Attempt) (err error) {
		info, err = c.getInfo(ctx, a)
		node = a.String()
		if err == nil && info.Version == "" {
			return fmt.Errorf("%s%s names no version: check that the URL is Marathon's", a.node, infoPath)
		}
		return err
	})
	return node, info, err
}

func (c *Conn) getInfo(ctx context.Context, a Attempt) (info InfoReply, err error) {
	err = c.Get(ctx, a, Request{Path: infoPath}, func(body io.Reader) error { return workload.Decode(body, &info) })
	return info, err
}

// IsBefore reports whether a version of Marathon is known to be older than a release.
func IsBefore(version string, major, minor int) bool {
	var ownMajor, ownMinor int
	_, err := fmt.Sscanf(version, "%d.%d", &ownMajor, &ownMinor)
	return err == nil && (ownMajor < major || ownMajor == major && ownMinor < minor)
}

// confirmLeader is for Marathon before 0.9, whose standbys answer from their own stale
// state while there is no leader. Later versions name the leader in every reply.
func (c *Conn) confirmLeader(ctx context.Context, a Attempt, reply *http.Response) error {
	if reply.Header.Get(leaderHeader) != "" {
		a.leader.Store(nil) // It may have been upgraded.
		return nil
	}
	if a.neverStale.Load() {
		return nil
	}
	info, err := c.getInfo(ctx, a)
	switch {
	case err != nil && (a.MayBeStale() || !HasStatus(err, http.StatusNotFound, http.StatusForbidden)):
		return fmt.Errorf("cannot tell whether the node has a leader: %w", err)
	case err != nil && reply.StatusCode != http.StatusOK:
		// A proxy that has lost its route says nothing of the Marathon behind it.
	case !info.Config.HA || !IsBefore(info.Version, 0, 9):
		a.neverStale.Store(true)
		a.leader.Store(nil)
	default:
		a.leader.Store(&info.Leader)
		if info.Leader == "" {
			return errors.New("the node knows no leader, so its reply may be out of date: check Marathon's ZooKeeper")
		}
	}
	return nil
}

// MayBeStale reports whether the node is one that answers even when it has no leader.
func (a Attempt) MayBeStale() bool { return a.leader.Load() != nil }

// BetweenChecks calls read, and calls it again if the node may be stale and the reply holds news.
// A check after a reply proves nothing of it, since a leader may have returned in between, but it
// does come just before the second.
func (a Attempt) BetweenChecks(read func() error, isNews func() bool) error {
	if err := read(); err != nil {
		return err
	}
	before := a.leader.Load()
	if before == nil || !isNews() {
		return nil
	}
	if err := read(); err != nil {
		return err
	}
	if after := a.leader.Load(); after != nil && *after != *before {
		return fmt.Errorf("%s changed its leader during the read, so its reply may be out of date", a.node)
	}
	return nil
}
