package marathon

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// Watch follows Marathon's event stream and its leader until ctx ends, reconnecting by itself.
func (c *Client) Watch(ctx context.Context, w app.Watcher) {
	var lookups sync.WaitGroup
	defer lookups.Wait()
	lookups.Go(func() { c.translator.Hosts.Follow(ctx, func() { w.Changed("") }) })
	c.conn.Subscribe(ctx, w, eventsQuery, func(version string, stream io.Reader) (began time.Time, err error) {
		info, news := Info{Version: version}, &batch{Watcher: w, stream: stream}
		defer news.flush()
		events := newDispatcher(news, c.translator, info)
		err = readFrames(news, func(data []byte) {
			// The 200 comes before the subscription exists. Only an event proves that it does.
			if began.IsZero() {
				began = time.Now()
				w.Streaming(info.isLossless(), nil)
			}
			events.dispatch(data)
		})
		return began, err
	})
}

var errStreamClosed = errors.New("the event stream was closed")

// readFrames calls handle with the data of each server-sent event, or with nil for one over the
// limit. Its time is linear in an event's size, which old Marathons push to many megabytes.
func readFrames(r io.Reader, handle func(data []byte)) error {
	lines := bufio.NewReaderSize(r, 32<<10)
	var data []byte
	var inData, continued, oversized bool
	for {
		part, more, err := lines.ReadLine()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errStreamClosed
		} else if err != nil {
			return err
		}
		if !continued {
			if len(part) == 0 {
				if oversized {
					handle(nil)
				} else if len(data) > 0 {
					handle(data)
				}
				data, oversized = nil, false
				continue
			}
			part, inData = bytes.CutPrefix(part, []byte("data:"))
			if inData && len(data) > 0 {
				data = append(data, '\n')
			}
		}
		continued = more
		oversized = oversized || inData && len(data)+len(part) > workload.MaxEntry
		if oversized {
			data = nil
		} else if inData {
			data = append(data, part...)
		}
	}
}

// batch merges the news of the events that arrive together, since passing any on costs in proportion to
// its app. The stream is read through it, so nothing is kept back while pacer waits for more.
type batch struct {
	app.Watcher
	stream  io.Reader
	pending []app.News
}

// Told adds news to the last of its app, if it can.
func (b *batch) Told(news app.News) {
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
func merge(earlier *app.News, later app.News) bool {
	app := &earlier.App
	if app.Version.IsZero() {
		app.Version = later.App.Version
	} else if !later.App.Version.IsZero() && !app.Version.Equal(later.App.Version) {
		return false
	}
	app.Services, app.Unserved = append(app.Services, later.App.Services...), append(app.Unserved, later.App.Unserved...)
	earlier.Ended, earlier.Patience = append(earlier.Ended, later.Ended...), min(earlier.Patience, later.Patience)
	return true
}

// Changed implements [app.Watcher]. The news goes first, so that the read confirms it.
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
