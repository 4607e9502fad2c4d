package rig

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
)

// Relay offers HAProxy's unix socket over TCP. It passes on one command at a time, so it can record
// them and stop between any two. It cannot carry a certificate, which takes several lines.
type Relay struct {
	// Address is what --haproxy takes.
	Address string

	socket  string
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	commands []string
	// allowance is the number of changing commands that may still pass.
	allowance int
}

// StartRelay listens on a loopback port until [Relay.Close].
func StartRelay(socket string) (*Relay, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	r := &Relay{Address: "tcp://" + listener.Addr().String(), socket: socket, stop: stop, allowance: math.MaxInt}
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(ctx, client) })
		}
	})
	return r, nil
}

// Close ends every connection.
func (r *Relay) Close() {
	r.stop()
	r.running.Wait()
}

// Reset forgets the commands so far, and lifts any limit.
func (r *Relay) Reset() { r.CutAfter(math.MaxInt) }

// CutAfter forgets the commands so far, lets n changing ones pass, and hangs up on any more.
func (r *Relay) CutAfter(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commands, r.allowance = nil, n
}

// Commands returns all that HAProxy has been sent.
func (r *Relay) Commands() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.commands)
}

// Changes returns the commands that do more than read.
func (r *Relay) Changes() []string { return slices.DeleteFunc(r.Commands(), onlyReads) }

func onlyReads(command string) bool {
	return slices.ContainsFunc([]string{"prompt", "set severity-output ", "show ", "get "}, func(start string) bool {
		return strings.HasPrefix(command, start) && !strings.Contains(command, ";")
	})
}

func (r *Relay) admit(command string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !onlyReads(command) {
		if r.allowance == 0 {
			return false
		}
		r.allowance--
	}
	r.commands = append(r.commands, command)
	return true
}

func (r *Relay) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	haproxy, err := new(net.Dialer).DialContext(ctx, "unix", r.socket)
	if err != nil {
		return
	}
	defer haproxy.Close()
	defer context.AfterFunc(ctx, func() { _, _ = client.Close(), haproxy.Close() })()

	replies := bufio.NewReader(haproxy)
	for commands := bufio.NewScanner(client); commands.Scan() && r.admit(commands.Text()); {
		_, _ = io.WriteString(haproxy, commands.Text()+"\n") // A failure shows in the read.
		reply, err := readToPrompt(replies)
		if _, _ = client.Write(reply); err != nil {
			return
		}
	}
}

func readToPrompt(replies *bufio.Reader) (reply []byte, err error) {
	for err == nil && string(reply) != "> " && !bytes.HasSuffix(reply, []byte("\n> ")) {
		var char byte
		if char, err = replies.ReadByte(); err == nil {
			reply = append(reply, char)
		}
	}
	return reply, err
}
