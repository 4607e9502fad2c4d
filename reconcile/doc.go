// Package reconcile keeps a running HAProxy in step with a set of apps, without reloading it.
//
// A [app.Source] says which apps exist, a [app.Liveness] may overrule it about single tasks, and a
// [haproxy.Target] is one HAProxy. Every pass reads the target, compares it with what the apps ask for,
// filters the difference through a [Guard] against mass removal, and sends what is left.
//
// A [Reconciler] makes one such pass, or follows its source for as long as it runs.
//
// # Files
//
// The first three families are pure: they use no clock, I/O or lock, and no name from the other three.
//
//	(no prefix)   the vocabulary: apps, routes, profiles, targets, operations, names, server ids, map entries, certificates,
//	              drains, origins, and the memory of removals
//	plan*         from desired and observed state to an ordered list of changes
//	guard*        which of those changes must be held
//	source_*      reading the source (feed) and the certificates (with internal/certs), and keeping the apps (catalog)
//	worker*       one HAProxy: its state (worker_haproxy.go), and the passes over it
//	reconciler.go the entry points
//
// # Goroutines
//
// [Reconciler.Run] owns them all, and returns when they have ended.
//
//	feed.run               the source's timers and the liveness's verdicts
//	  Source.Watch         calls the feed for each event
//	  Liveness.Run         tells the feed which verdicts changed
//	  feed.fetch           reads one app; up to eight ask the source at a time
//	  feed.relist          reads all apps; one at a time
//	followCertificates     polls the folder
//	worker.run             one for each HAProxy, and the only writer of its state
//	  applier              sends one batch of a large pass while the next is gathered
//	  audit                reads all of HAProxy and compares it, at each resync
//	  worker.keepMirror    saves the warm state, for the first HAProxy only
//	  worker.followTraffic reads HAProxy's statistics, which no pass depends on
//
// Others reach a worker only through its inbox, and read its state under its lock.
//
// # One event
//
// A task has started. If the event tells all, the source calls feed.Told, and a read confirms it later.
// Otherwise it calls feed.Changed, the queue says that the app may be read at once, and feed.fetch reads
// it.
// The catalog compares the app with its last read, merges it with the others of its deployment group,
// and posts the services that changed to every inbox.
//
// In worker.turn, collect moves them into the desired state and marks them dirty. What they take away goes into the
// memory. worker.pass widens
// that scope to the services that share a route, and reads what it has not read yet. Every read goes
// through haproxy.adopt, which notices a new process. diff plans one change, guard.filter finds nothing
// to hold, and the applier sends "add server", "enable health" and "enable server". settle records what is left to
// retry, which is nothing, and report writes the log line.
//
// The routes and ranges of a large app are neither read nor sent by its pass. The applier puts them in
// a backlog, of which each turn sends one slice, and a later pass does what had to wait for them.
package reconcile
