// Package reconcile keeps a running HAProxy in step with a set of apps, without reloading it.
//
// A [Source] says which apps exist, a [Liveness] may overrule it about single tasks, and a
// [Target] is one HAProxy. Every pass reads the target, compares it with what the apps ask for,
// filters the difference through a [Guard] against mass removal, and sends what is left.
//
// A [Reconciler] makes one such pass, or follows its source for as long as it runs.
package reconcile
