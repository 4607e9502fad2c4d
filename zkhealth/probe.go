package zkhealth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"
)

// State is what a probe found.
type State string

// The states of a member that answered.
const (
	Leader     State = "leader"
	Follower   State = "follower"
	Observer   State = "observer"
	Standalone State = "standalone"
	ReadOnly   State = "read-only"
	NotServing State = "not-serving"
)

// The ways in which a probe gets no answer from ZooKeeper. Any of them may be the prober's fault.
const (
	Refused  State = "refused"
	TimedOut State = "timed-out"
	// Empty is a connection that was accepted, and closed without a byte.
	Empty State = "empty"
	// Unreachable is a name that does not resolve, or an address with no route to it.
	Unreachable State = "unreachable"
	TLSFailed   State = "tls-failed"
	// Unrecognized is a reply that ZooKeeper would not give.
	Unrecognized State = "unrecognized"
)

// Serving reports whether the member serves reads and writes.
func (s State) Serving() bool {
	return s == Leader || s == Follower || s == Observer || s == Standalone
}

// Alive reports whether ZooKeeper answered at all.
func (s State) Alive() bool {
	return s.Serving() || s == ReadOnly || s == NotServing
}

// Member is the result of probing one server.
type Member struct {
	// Host is the host:port that was asked for.
	Host string `json:"host"`
	// Addr is where Host led, if a connection was made.
	Addr  netip.AddrPort `json:"address,omitzero"`
	State State          `json:"state"`
	// Detail says, of a member that is not serving, what is wrong and what to check.
	Detail string `json:"detail,omitempty"`
}

const (
	probeTimeout = 2 * time.Second
	maxReply     = 16 << 10
)

// Probe asks all members for their state at once, and returns the answers in the order of Hosts.
// It waits until ctx ends, or for two seconds if ctx has no deadline.
func (e Ensemble) Probe(ctx context.Context) []Member {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, probeTimeout)
		defer cancel()
	}
	members := make([]Member, len(e.Hosts))
	var probes sync.WaitGroup
	for i, host := range e.Hosts {
		probes.Go(func() {
			member := Member{Host: host}
			conn, err := e.dial(ctx, host)
			if err != nil {
				member.State, member.Detail = diagnose(ctx, err)
			} else {
				remote := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
				member.Addr = netip.AddrPortFrom(remote.Addr().Unmap(), remote.Port())
				member.State, member.Detail = ask(ctx, conn)
			}
			members[i] = member
		})
	}
	probes.Wait()
	return members
}

var errHandshake = errors.New("TLS handshake")

func (e Ensemble) dial(ctx context.Context, host string) (net.Conn, error) {
	dialer := net.Dialer{Resolver: e.Resolver}
	conn, err := dialer.DialContext(ctx, "tcp", host)
	if err != nil || e.TLS == nil {
		return conn, err
	}
	config := e.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(host)
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%w: %w", errHandshake, err)
	}
	return secure, nil
}

// ask sends srvr, the one command that no whitelist can turn off, and closes conn.
func ask(ctx context.Context, conn net.Conn) (State, string) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	defer stop()

	// Exactly four bytes: a newline would be unread when the server closes, so its kernel would
	// reset the connection, and the reset can overtake the reply.
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return diagnose(ctx, err)
	}
	reply, err := io.ReadAll(io.LimitReader(conn, maxReply))
	if len(reply) == 0 {
		return diagnose(ctx, err)
	}
	state, detail := parseReply(string(reply))
	if state == Unrecognized && ctx.Err() != nil {
		return diagnose(ctx, err)
	}
	return state, detail
}

func parseReply(reply string) (State, string) {
	if strings.HasPrefix(reply, "This ZooKeeper instance is not currently serving requests") {
		return NotServing, "it is starting, or has no quorum: check the other members"
	}
	if strings.HasPrefix(reply, "Zookeeper version:") {
		for line := range strings.Lines(reply) {
			mode, isMode := strings.CutPrefix(line, "Mode:")
			switch state := State(strings.TrimSpace(mode)); {
			case isMode && state == ReadOnly:
				return ReadOnly, "it has no quorum, and serves only read-only clients: check the other members"
			case isMode && state.Serving():
				return state, ""
			}
		}
	}
	return Unrecognized, fmt.Sprintf("the reply begins %.40q: check that this is ZooKeeper's client port", reply)
}

// diagnose names the reason why there was no reply. A nil error is a clean close.
func diagnose(ctx context.Context, err error) (State, string) {
	var (
		lookup  *net.DNSError
		op      *net.OpError
		network net.Error
	)
	switch {
	case errors.As(err, &lookup):
		return Unreachable, lookup.Error() + ": check the name"
	case ctx.Err() != nil, errors.As(err, &network) && network.Timeout():
		return TimedOut, "no reply in time: it is paused, overloaded or cut off, or the port expects TLS"
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused, "nothing listens there: check the address, and that ZooKeeper runs"
	// Under TLS 1.3 a refused client certificate comes as an alert after the handshake.
	case errors.Is(err, errHandshake), errors.As(err, &op) && op.Op == "remote error":
		return TLSFailed, err.Error() + ": check the CA and the client certificate, and that the port speaks TLS"
	case err == nil, errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE), errors.Is(err, io.ErrUnexpectedEOF):
		return Empty, "closed without a reply: check maxClientCnxns, and any proxy in between"
	default:
		return Unreachable, err.Error() + ": check the address and the network"
	}
}
