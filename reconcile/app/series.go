package app

import "slices"

// AddSeries adds two series that end in the same period, and changes neither.
func AddSeries[T interface{ Plus(T) T }](a, b []T) []T {
	if len(a) < len(b) {
		a, b = b, a
	}
	sum := slices.Clone(a)
	for i, item := range b {
		at := len(a) - len(b) + i
		sum[at] = sum[at].Plus(item)
	}
	return sum
}
