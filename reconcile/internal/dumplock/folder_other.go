//go:build !linux

package dumplock

import "errors"

// markedFolder needs Linux's locks. Elsewhere a mark is seen only within its own program.
type markedFolder struct{}

func markFolder(string, mark) (markedFolder, error) { return markedFolder{}, errors.ErrUnsupported }

func (markedFolder) has(mark) bool { return false }
func (markedFolder) release(mark)  {}
