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
	// Host is the host:port that was asked for. If that stands for several members, it is in Name,
	// and Host is this member's address. So no two members have the same Host.
	Host string `json:"host"`
	Name string `json:"name,omitempty"`
	// Addr is where Host led, if a connection was made.
	Addr  netip.AddrPort `json:"address,omitzero"`
	State State          `json:"state"`
	// Detail says, of a member that is not serving, what is wrong and what to check.
	Detail string `json:"detail,omitempty"`

	// tried is the address that was probed, and is not valid if the name did not resolve.
	tried netip.AddrPort
	// received is the server's count of requests, or 0.
	received uint64
}

const (
	probeTimeout = 2 * time.Second
	maxReply     = 16 << 10
)

// probeAddress probes one of the addresses of a host:port.
func (e Ensemble) probeAddress(ctx context.Context, host string, addr netip.AddrPort) Member {
	member := Member{Host: host, tried: addr}
	conn, err := e.dial(ctx, host, addr)
	if err != nil {
		member.State, member.Detail = diagnose(ctx, err)
		return member
	}
	reply, err := ask(ctx, conn)
	member.Addr, member.received = addr, parseReceived(reply)
	member.State, member.Detail = parseReply(reply)
	isCutShort := member.State == Unrecognized && ctx.Err() != nil
	if reply == "" || isCutShort {
		member.State, member.Detail = diagnose(ctx, err)
	}
	return member
}

var errHandshake = errors.New("TLS handshake")

// dial connects to one of the addresses of a host:port, whose name TLS verifies.
func (e Ensemble) dial(ctx context.Context, host string, addr netip.AddrPort) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr.String())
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
func ask(ctx context.Context, conn net.Conn) (string, error) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	defer stop()

	// Exactly four bytes: a newline would be unread when the server closes, so its kernel would
	// reset the connection, and the reset can overtake the reply.
	_, err := io.WriteString(conn, "srvr")
	if err != nil {
		return "", err
	}
	reply, err := io.ReadAll(io.LimitReader(conn, maxReply))
	return string(reply), err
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
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	network, isNetwork := errors.AsType[net.Error](err)
	op, isOp := errors.AsType[*net.OpError](err)
	switch {
	case isLookup:
		return Unreachable, lookup.Error() + ": check the name"
	case ctx.Err() != nil, isNetwork && network.Timeout():
		return TimedOut, "no reply in time: it is paused, overloaded or cut off, or the port expects TLS"
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused, "nothing listens there: check the address, and that ZooKeeper runs"
	// Under TLS 1.3 a refused client certificate comes as an alert after the handshake.
	case errors.Is(err, errHandshake), isOp && op.Op == "remote error":
		return TLSFailed, err.Error() + ": check the CA and the client certificate, and that the port speaks TLS"
	case err == nil, errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE), errors.Is(err, io.ErrUnexpectedEOF):
		return Empty, "closed without a reply: check maxClientCnxns, and any proxy in between"
	default:
		return Unreachable, err.Error() + ": check the address and the network"
	}
}
