package statsd

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
)

func TestBatchIsSummedBoundedAndSentAtTheEnd(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	client, err := New(" "+server.LocalAddr().String()+"\n", " lb.one. ")
	if err != nil {
		t.Fatal(err)
	}
	client.Count("nothing", 0)
	for range 2 * maxTimings {
		client.Count("seen", 2)
		client.Time("took", 1500*time.Millisecond)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	client.Run(ended, zerolog.Nop())

	want := append([]string{"lb.one.seen:4000|c"}, slices.Repeat([]string{"lb.one.took:1500|ms"}, maxTimings)...)
	var got []string
	_ = server.SetDeadline(time.Now().Add(time.Minute))
	for packet := make([]byte, 1<<16); len(got) < len(want); {
		n, _, err := server.ReadFrom(packet)
		if err != nil || n > maxPacket {
			t.Fatalf("a packet of %d bytes: %v", n, err)
		}
		got = append(got, strings.Split(string(packet[:n]), "\n")...)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %d lines that begin %q", len(got), got[:3])
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for _, settings := range [][2]string{{"localhost", ""}, {"localhost:0", ""}, {"udp://localhost:8125", ""}, {"localhost:8125", "a:1|c\nb"}} {
		if _, err := New(settings[0], settings[1]); err == nil {
			t.Errorf("%q was accepted", settings)
		}
	}
}
