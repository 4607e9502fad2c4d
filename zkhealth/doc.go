// Package zkhealth tells whether ZooKeeper is well, and what ZooKeeper knows about the health of tasks.
//
// [Ensemble.Probe] asks each member for its mode, free of the race that makes "echo ruok | nc" come
// back empty, and [Quorum] judges the answers. A [Conn] reads, watches and writes nodes through any
// outage. A [Monitor] builds on both to give the reconciler its second opinion, which includes each
// [Drain] that an operator has stored.
package zkhealth
