//go:build !linux

package layout

import "context"

// Watch implements [haproxy.Mirror]. Only Linux tells when a file is opened.
func (*Warm) Watch(context.Context, string, func(), func()) {}

// readers cannot tell here whether a save has been read, so none is used again.
type readers struct{}

func (*readers) watch(string) int { return 0 }
func (*readers) release(int) bool { return false }
