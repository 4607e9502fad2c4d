// Package reconcile is the loop that keeps a running HAProxy in step with a set of apps, without reloading it.
// A [Reconciler] makes one pass, or follows its source for as long as it runs. Start at worker.pass.
//
// It decides when to read HAProxy, to plan and to send. It knows neither
// Marathon nor HAProxy's protocols, and leaves what should change to the packages that docs/architecture.md lists.
//
// # Goroutines
//
// [Reconciler.Run] owns them all, and returns when they have ended.
//
//	Feed.Run               the source's timers and the liveness's verdicts
//	  Source.Watch         calls the feed for each event
//	  Liveness.Run         tells the feed which verdicts changed
//	  Feed.fetch           reads one app; up to eight ask the source at a time
//	  Feed.relist          reads all apps; one at a time
//	repeat                 polls each folder
//	worker.run             one for each HAProxy, and the only writer of its state
//	  apply.Changes        sends one batch of a large pass while the next is filled
//	  audit                reads all of HAProxy and compares it, at each resync
//	  saver.run            keeps the folder warm, and hears of an HAProxy that starts from it
//	  worker.followTraffic reads HAProxy's statistics, which no pass depends on
//
// Others reach a worker only through its inbox, and read its state under its lock.
//
// # One event
//
// A task has started. If the event tells all, the source calls Feed.Told, and a read confirms it later.
// Otherwise it calls Feed.Changed, and the feed reads the app. The catalog compares the app with its last
// read, merges it with the others of its deployment group, and posts the services that changed to every inbox.
//
// In worker.turn, collect moves them into the desired state, and what they take away into the memory. The
// pass widens that scope to the services that share a route, and reads their servers. plan.Diff finds one
// change, the guard holds nothing, and apply.Changes sends "add server", "enable health" and "enable server".
// settle records what is left to retry, which is nothing, and report writes the log line.
package reconcile
