package marathon

import (
	"io"

	"github.com/pacer/pacer/reconcile"
)

// batch merges the news of the events that arrive together, since passing any on costs in proportion to
// its app. The stream is read through it, so nothing is kept back while pacer waits for more.
type batch struct {
	reconcile.Watcher
	stream  io.Reader
	pending []reconcile.News
}

// Told implements [reconcile.Watcher].
func (b *batch) Told(news reconcile.News) {
	for i := len(b.pending) - 1; i >= 0; i-- {
		if b.pending[i].App.ID != news.App.ID {
			continue
		}
		if merge(&b.pending[i], news) {
			return
		}
		break
	}
	b.pending = append(b.pending, news)
}

// merge adds later news of an app to earlier, unless their tasks are of different versions.
func merge(earlier *reconcile.News, later reconcile.News) bool {
	app := &earlier.App
	switch {
	case later.App.Version.IsZero():
	case app.Version.IsZero():
		app.Version = later.App.Version
	case !app.Version.Equal(later.App.Version):
		return false
	}
	app.Services, app.Unserved = append(app.Services, later.App.Services...), append(app.Unserved, later.App.Unserved...)
	earlier.Ended, earlier.Patience = append(earlier.Ended, later.Ended...), min(earlier.Patience, later.Patience)
	return true
}

// Changed implements [reconcile.Watcher]. The news goes first, so that the read confirms it.
func (b *batch) Changed(app string) {
	b.flush()
	b.Watcher.Changed(app)
}

func (b *batch) Read(p []byte) (int, error) {
	b.flush()
	return b.stream.Read(p)
}

func (b *batch) flush() {
	for _, news := range b.pending {
		b.Watcher.Told(news)
	}
	b.pending = nil
}
