// Package order has the comparisons, the ordered union and the conversion of a bool that the standard library lacks.
package order

import (
	"slices"
	"time"
)

// Bit is 1 for true, and 0 for false.
func Bit(on bool) int64 {
	if on {
		return 1
	}
	return 0
}

// Bools puts false first.
func Bools(a, b bool) int { return int(Bit(a) - Bit(b)) }

// Earliest ignores a zero time.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Union appends to list each of more whose key is not in it.
func Union[T any, K comparable](list, more []T, key func(T) K) []T {
	has := make(map[K]bool, len(list))
	for _, item := range list {
		has[key(item)] = true
	}
	return append(list, slices.DeleteFunc(slices.Clone(more), func(item T) bool { return has[key(item)] })...)
}
