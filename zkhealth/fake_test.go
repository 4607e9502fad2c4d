package zkhealth

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path"
	"sync"
	"testing"
	"time"
)

// fakeServer speaks as much of ZooKeeper's protocol as this package uses.
type fakeServer struct {
	host string

	mu    sync.Mutex
	nodes map[string]fakeNode
	zxid  int64
	// srvr is the reply to that command, and sessions maps each to its watches.
	srvr     string
	sessions map[net.Conn]map[fakeWatch]bool
	reads    int
}

type fakeNode struct {
	data     string
	modified int64
	owner    int64
	// reader, if set, is the only "user:password" that may read the node.
	reader string
}

type fakeWatch struct {
	path     string
	children bool
}

// The protocol's operations, errors and events.
const (
	opCreate, opDelete, opExists, opGet, opSet, opSync, opChildren, opAuth, opClose = 1, 2, 3, 4, 5, 9, 12, 100, -11
	codeNoNode, codeNoAuth, codeExists                                              = -101, -102, -110
	nodeCreated, nodeDeleted, dataChanged, childrenChanged                          = 1, 2, 3, 4
)

func mode(state State) string { return "Zookeeper version: 3.8\nMode: " + string(state) + "\n" }

func listen(t *testing.T, serve func(net.Conn)) string { return listenAt(t, "127.0.0.1:0", serve) }

func listenAt(t *testing.T, addr string, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	var workers sync.WaitGroup
	workers.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			workers.Go(func() {
				defer conn.Close()
				serve(conn)
			})
		}
	})
	t.Cleanup(func() { _ = listener.Close(); workers.Wait() })
	return listener.Addr().String()
}

// deadHost refuses connections. No test listens on its address, so none can be given its port.
const deadHost = "127.0.0.254:1"

func newFakeServer(t *testing.T) *fakeServer {
	s := &fakeServer{nodes: map[string]fakeNode{"/": {}}, srvr: mode(Standalone), sessions: map[net.Conn]map[fakeWatch]bool{}}
	s.host = listen(t, s.serve)
	return s
}

func (s *fakeServer) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// register makes an ephemeral node of some other client, and its parents.
func (s *fakeServer) register(name, data string) {
	s.locked(func() {
		for parent := path.Dir(name); parent != "/"; parent = path.Dir(parent) {
			if _, exists := s.nodes[parent]; !exists {
				s.write(parent, &fakeNode{})
			}
		}
		s.write(name, &fakeNode{data: data, owner: 1})
	})
}

func (s *fakeServer) remove(name string) { s.locked(func() { s.write(name, nil) }) }

// write makes, changes or with nil deletes a node, and fires the watches.
func (s *fakeServer) write(name string, node *fakeNode) {
	_, existed := s.nodes[name]
	event := int32(nodeDeleted)
	if delete(s.nodes, name); node != nil {
		s.zxid++
		node.modified, event = s.zxid, nodeCreated
		if s.nodes[name] = *node; existed {
			event = dataChanged
		}
	}
	s.fire(fakeWatch{name, false}, event)
	if event == nodeDeleted {
		s.fire(fakeWatch{name, true}, event)
	}
	if event != dataChanged {
		s.fire(fakeWatch{path.Dir(name), true}, childrenChanged)
	}
}

func (s *fakeServer) fire(watch fakeWatch, event int32) {
	const connected = int32(3)
	for conn, watches := range s.sessions {
		if watches[watch] {
			delete(watches, watch)
			send(conn, int32(-1), s.zxid, int32(0), event, connected, watch.path)
		}
	}
}

func (s *fakeServer) dropSessions() {
	for conn := range s.sessions {
		_ = conn.Close()
	}
}

func send(conn net.Conn, fields ...any) {
	packet := make([]byte, 4)
	for _, field := range fields {
		if text, isText := field.(string); isText {
			packet = append(binary.BigEndian.AppendUint32(packet, uint32(len(text))), text...)
		} else {
			packet, _ = binary.Append(packet, binary.BigEndian, field)
		}
	}
	binary.BigEndian.PutUint32(packet, uint32(len(packet)-4))
	_, _ = conn.Write(packet)
}

type packet []byte

func (p *packet) number() int32 {
	n := int32(binary.BigEndian.Uint32(*p))
	*p = (*p)[4:]
	return n
}

func (p *packet) text() string {
	n := max(p.number(), 0)
	text := string((*p)[:n])
	*p = (*p)[n:]
	return text
}

func (s *fakeServer) serve(conn net.Conn) {
	defer s.locked(func() { delete(s.sessions, conn) })
	var user string
	for isOpen, first := true, true; isOpen; first = false {
		head := make([]byte, 4)
		if _, err := io.ReadFull(conn, head); err != nil {
			return
		}
		if string(head) == "srvr" {
			s.locked(func() { _, _ = io.WriteString(conn, s.srvr) })
			return
		}
		p := make(packet, binary.BigEndian.Uint32(head))
		if _, err := io.ReadFull(conn, p); err != nil {
			return
		}
		s.locked(func() {
			if first {
				if isOpen = s.srvr == mode(Standalone); isOpen {
					s.sessions[conn] = map[fakeWatch]bool{}
					send(conn, int32(0), int32(sessionTimeout.Milliseconds()), int64(2), "sixteen byte key")
				}
				return
			}
			xid, op := p.number(), p.number()
			code, reply := s.answer(conn, op, &p, &user)
			send(conn, append([]any{xid, s.zxid, code}, reply...)...)
			isOpen = op != opClose
		})
	}
}

func (s *fakeServer) answer(conn net.Conn, op int32, p *packet, user *string) (code int32, reply []any) {
	if op == opAuth {
		_, _, *user = p.number(), p.text(), p.text()
	}
	if len(*p) == 0 {
		return 0, nil
	}
	name := p.text()
	node, exists := s.nodes[name]
	_, hasParent := s.nodes[path.Dir(name)]
	stat := []any{int64(0), node.modified, [28]byte{}, node.owner, [16]byte{}}
	if isRead := op == opExists || exists && (op == opGet || op == opChildren); isRead && (*p)[0] == 1 {
		s.sessions[conn][fakeWatch{name, op == opChildren}] = true
	}
	switch {
	case op == opSync:
		return 0, []any{name}
	case op == opCreate && exists:
		return codeExists, nil
	case op == opCreate && hasParent:
		s.write(name, &fakeNode{data: p.text()})
		return 0, []any{name}
	case !exists:
		return codeNoNode, nil
	case node.reader != "" && node.reader != *user:
		return codeNoAuth, nil
	case op == opDelete:
		s.write(name, nil)
		return 0, nil
	case op == opSet:
		node.data = p.text()
		s.write(name, &node)
	case op == opGet:
		s.reads++
		reply = []any{node.data}
	case op == opChildren:
		for child := range s.nodes {
			if child != "/" && path.Dir(child) == name {
				reply = append(reply, path.Base(child))
			}
		}
		reply = append([]any{int32(len(reply))}, reply...)
	}
	return 0, append(reply, stat...)
}

// await waits until got prints as want.
func await[T any](t *testing.T, want string, got func() T) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for last := fmt.Sprint(got()); last != want; last = fmt.Sprint(got()) {
		if time.Now().After(deadline) {
			t.Fatalf("still %q, want %q", last, want)
		}
		time.Sleep(2 * time.Millisecond)
	}
}
