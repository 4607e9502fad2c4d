// Package lazy writes to maps that stay nil for as long as they are empty.
package lazy

// Set stores a value in a map that may not have been made yet.
func Set[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
