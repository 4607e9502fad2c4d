// Package sorted has a set that stays in order, and costs little to change however large it is.
package sorted

import (
	"iter"
	"slices"
)

// maxRun bounds the items that one change moves.
const maxRun = 256

// Set holds distinct items as runs, none of them empty. The zero set is empty. All calls on one set
// must give the same order, and a change spoils the set that it was called on, as append does.
type Set[T any] [][]T

// Of takes over distinct items, in any order.
func Of[T any](items []T, compare func(a, b T) int) Set[T] {
	slices.SortFunc(items, compare)
	return slices.Collect(slices.Chunk(items, maxRun))
}

// find returns the run that an item belongs in, and its place there. The set must not be empty.
func (s Set[T]) find(item T, compare func(a, b T) int) (run, at int, found bool) {
	run, _ = slices.BinarySearchFunc(s[:len(s)-1], item, func(run []T, item T) int { return compare(run[len(run)-1], item) })
	at, found = slices.BinarySearchFunc(s[run], item, compare)
	return run, at, found
}

// With returns the set with an item.
func (s Set[T]) With(item T, compare func(a, b T) int) Set[T] {
	if len(s) == 0 {
		return Set[T]{{item}}
	}
	run, at, found := s.find(item, compare)
	if found {
		return s
	}
	if s[run] = slices.Insert(s[run], at, item); len(s[run]) > maxRun {
		return slices.Replace(s, run, run+1, slices.Clone(s[run][:maxRun/2]), s[run][maxRun/2:])
	}
	return s
}

// Without returns the set without an item.
func (s Set[T]) Without(item T, compare func(a, b T) int) Set[T] {
	if len(s) == 0 {
		return s
	}
	run, at, found := s.find(item, compare)
	if !found {
		return s
	}
	if s[run] = slices.Delete(s[run], at, at+1); len(s[run]) == 0 {
		return slices.Delete(s, run, run+1)
	}
	return s
}

// Len counts the items.
func (s Set[T]) Len() (count int) {
	for _, run := range s {
		count += len(run)
	}
	return count
}

// All yields the items in order.
func (s Set[T]) All(yield func(T) bool) {
	for _, run := range s {
		for _, item := range run {
			if !yield(item) {
				return
			}
		}
	}
}

// From yields in order the items that do not come before one.
func (s Set[T]) From(first T, compare func(a, b T) int) iter.Seq[T] {
	return func(yield func(T) bool) {
		if len(s) == 0 {
			return
		}
		run, at, _ := s.find(first, compare)
		for _, item := range s[run][at:] {
			if !yield(item) {
				return
			}
		}
		s[run+1:].All(yield)
	}
}
