package zkhealth

import "context"

// Link is how a [Monitor] reaches its ensemble.
type Link interface {
	// Probe makes one round of probes.
	Probe(ctx context.Context) []Member
	// Connect keeps a session until the watcher is closed. It tells observe why each session ended, and
	// with nil of each new one before any watch reads in it.
	Connect(observe func(ended error)) Watcher
}

// Watcher is the part of a [Conn] that a [Monitor] needs.
type Watcher interface {
	Watch(ctx context.Context, path string, update func([]Node, error))
	Close()
}

// network is the [Link] to a real ensemble.
type network struct{ ensemble Ensemble }

func (n network) Probe(ctx context.Context) []Member { return probeOnce(ctx, n.ensemble) }

func (n network) Connect(observe func(error)) Watcher { return n.ensemble.connect(observe) }
