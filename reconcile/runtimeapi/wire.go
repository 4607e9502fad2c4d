package runtimeapi

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	// silenceTimeout is how long HAProxy may take over any one reply.
	silenceTimeout = 10 * time.Second
	// maxCommand is under what every release takes. Past it, some hang and some cut the command.
	maxCommand = 15_000
	maxReply   = 256 << 20
	// inlineWrite fits any socket's buffer, so it can be written before any reply is read.
	inlineWrite = 4096
	// greeting makes each reply end with a prompt, and each message begin with its severity.
	greeting = "prompt\nset severity-output number\n"
)

// readers are large enough to hold the replies about one app whole.
var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 16<<10) }}

// wire frames commands and replies on one connection.
type wire struct {
	conn    net.Conn
	reader  *bufio.Reader
	release func() bool
	greeted bool
	// broken is final, since replies could no longer be matched to commands.
	broken error
}

func newWire(ctx context.Context, conn net.Conn) *wire {
	reader := readers.Get().(*bufio.Reader)
	reader.Reset(conn)
	return &wire{conn: conn, reader: reader, release: context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

// Close implements [reconcile.Session].
func (w *wire) Close() error {
	if w.reader == nil {
		return nil
	}
	w.release()
	readers.Put(w.reader)
	w.reader, w.broken = nil, net.ErrClosed
	return w.conn.Close()
}

// exchange sends all commands at once. With an error, it returns the replies that came before it.
func (w *wire) exchange(ctx context.Context, commands []string) ([]string, error) {
	if w.broken != nil || len(commands) == 0 {
		return nil, w.broken
	}
	defer context.AfterFunc(ctx, func() { _ = w.conn.Close() })()

	var request bytes.Buffer
	extra, size := 0, len(greeting)
	for _, command := range commands {
		size += len(command) + 1
	}
	request.Grow(size)
	if !w.greeted {
		request.WriteString(greeting)
		w.greeted, extra = true, strings.Count(greeting, "\n")
	}
	for _, command := range commands {
		request.WriteString(command)
		request.WriteByte('\n')
	}

	// A failed write shows as a failed read, with whatever HAProxy said before it.
	_ = w.conn.SetDeadline(time.Now().Add(silenceTimeout))
	write := func() { _, _ = w.conn.Write(request.Bytes()) }
	var writer sync.WaitGroup
	defer writer.Wait()
	if request.Len() <= inlineWrite {
		write()
	} else {
		writer.Go(write)
	}

	replies := make([]string, 0, len(commands))
	for i := range extra + len(commands) {
		reply, err := w.readReply()
		if err != nil {
			w.broken = explainFailure(ctx, err)
			_ = w.conn.Close()
			return replies, w.broken
		}
		if i >= extra {
			replies = append(replies, reply)
		}
	}
	return replies, nil
}

var errMasterSocket = errors.New("this is HAProxy's master socket: point --haproxy at a \"stats socket\" with \"level admin\"")

// isMasterPrompt tells the prompt from a line about a backend whose name merely begins alike.
func isMasterPrompt(line []byte) bool {
	rest, found := bytes.CutPrefix(line, []byte("master"))
	return found && len(rest) > 0 && strings.IndexByte(">[(", rest[0]) >= 0
}

// readReply reads up to the next prompt, which is "> " at the start of a line.
func (w *wire) readReply() (string, error) {
	if w.reader.Buffered() == 0 {
		_ = w.conn.SetDeadline(time.Now().Add(silenceTimeout))
	}
	var reply strings.Builder
	for atLineStart := true; reply.Len() <= maxReply; {
		if atLineStart {
			head, err := w.reader.Peek(2)
			if err != nil {
				return "", err
			}
			// Some releases print "+ " for each line of a payload.
			if prompt := string(head); prompt == "> " || prompt == "+ " && reply.Len() == 0 {
				_, _ = w.reader.Discard(2)
				if prompt == "+ " {
					continue
				}
				return strings.TrimSpace(reply.String()), nil
			}
			buffered, _ := w.reader.Peek(w.reader.Buffered())
			if isMasterPrompt(buffered) {
				return "", errMasterSocket
			}
			if reply.Len() == 0 {
				// A reply that has arrived whole takes a single allocation.
				reply.Grow(bytes.Index(buffered, []byte("\n> ")) + 1)
			}
		}
		part, err := w.reader.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", err
		}
		// Grow doubles, where Write alone would copy a long reply many times over.
		reply.Grow(len(part))
		reply.Write(part)
		atLineStart = err == nil
	}
	return "", fmt.Errorf("a reply is longer than %d MiB: check that --haproxy names HAProxy's stats socket", maxReply>>20)
}

func explainFailure(ctx context.Context, err error) error {
	var netErr *net.OpError
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no reply in %s: check that HAProxy is not frozen, and that other clients have not used up its \"stats maxconn\"", silenceTimeout)
	case errors.Is(err, io.EOF), errors.As(err, &netErr):
		return fmt.Errorf("the connection ended before the reply did (%w): check that HAProxy runs, and that this is its stats socket", err)
	}
	return err
}

// unexpected is the error for any reply that is not known to mean success.
func unexpected(command, reply string) error {
	command, _, _ = strings.Cut(command, "\n") // A payload may hold a private key.
	if strings.Contains(reply, "Permission denied") {
		return errLowLevel
	}
	return fmt.Errorf("HAProxy answered %.120q with %.300q", command, reply)
}

var errLowLevel = errors.New("the socket's access level is too low: put \"level admin\" on its \"stats socket\" line")
