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
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

const (
	// silenceTimeout is how long HAProxy may take over any one reply.
	silenceTimeout = 10 * time.Second
	// dumpGrace is how long a dump may go on once it is no longer wanted.
	dumpGrace = time.Second
	// maxCommand is under what every release takes. Past it, some hang and some cut the command.
	maxCommand = 15_000
	maxReply   = 256 << 20
	// partSize is about how much of a long reply is held at a time.
	partSize = 28 << 10
	// greeting makes each reply end with a prompt, and each message begin with its severity.
	greeting = "prompt\nset severity-output number\n"
)

// wire frames commands and replies on one connection.
type wire struct {
	conn    net.Conn
	reader  *bufio.Reader
	greeted bool
	// isDumping is set while "show servers state" may be open.
	isDumping atomic.Bool
	// broken is final, since replies could no longer be matched to commands.
	broken error
}

func newWire(conn net.Conn) *wire {
	return &wire{conn: conn, reader: bufio.NewReaderSize(conn, 16<<10)}
}

// interrupt hangs up, but first lets a dump end. If its reader hangs up during a pause, HAProxy 3.4.3,
// and 3.2 from 3.2.22, write to freed memory when the server that it had reached is deleted.
func (w *wire) interrupt() {
	hangUp := func() { _ = w.conn.Close() }
	if w.isDumping.Load() {
		time.AfterFunc(dumpGrace, hangUp)
	} else {
		hangUp()
	}
}

// Close implements [haproxy.Session].
func (w *wire) Close() error {
	w.broken = net.ErrClosed
	return w.conn.Close()
}

// exchange sends all commands at once. With an error, it returns the replies that came before it.
func (w *wire) exchange(ctx context.Context, commands []string) ([]string, error) {
	replies := make([]string, 0, len(commands))
	err := w.stream(ctx, commands, maxReply, func(_ int, reply string) { replies = append(replies, reply) })
	return replies, err
}

// stream sends all commands at once, and visits each reply as it arrives. One that is longer than
// size comes in several parts, each of whole lines and each with the table's header, if there is one.
func (w *wire) stream(ctx context.Context, commands []string, size int, visit func(command int, part string)) error {
	if w.broken != nil || len(commands) == 0 {
		return w.broken
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	defer context.AfterFunc(ctx, w.interrupt)()

	request, extra := strings.Join(commands, "\n")+"\n", 0
	if !w.greeted {
		request = greeting + request
		w.greeted, extra = true, strings.Count(greeting, "\n")
	}

	// A failed write shows as a failed read, with whatever HAProxy said before it.
	_ = w.conn.SetDeadline(time.Now().Add(silenceTimeout))
	// A long request fills the socket's buffers unless the replies are read meanwhile.
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() { _, _ = io.WriteString(w.conn, request) })

	for i := -extra; i < len(commands); i++ {
		err := w.readReply(size, func(part string) {
			if i >= 0 {
				visit(i, part)
			}
		})
		if err != nil {
			w.broken = explainFailure(ctx, err)
			_ = w.conn.Close()
			return w.broken
		}
	}
	return nil
}

var errMasterSocket = errors.New("this is HAProxy's master socket: point --haproxy at a \"stats socket\" with \"level admin\"")

// isMasterPrompt tells the prompt from a line about a backend whose name merely begins alike.
func isMasterPrompt(line []byte) bool {
	rest, found := bytes.CutPrefix(line, []byte("master"))
	return found && len(rest) > 0 && strings.IndexByte(">[(", rest[0]) >= 0
}

// readReply reads up to the next prompt, which is "> " at the start of a line.
func (w *wire) readReply(size int, visit func(part string)) error {
	if w.reader.Buffered() == 0 {
		_ = w.conn.SetDeadline(time.Now().Add(silenceTimeout))
	}
	var part strings.Builder
	for total, atLineStart := 0, true; total <= maxReply; {
		if atLineStart {
			head, err := w.reader.Peek(2)
			if err != nil {
				return err
			}
			// Some releases print "+ " for each line of a payload.
			if prompt := string(head); prompt == "> " || prompt == "+ " && total == 0 {
				_, _ = w.reader.Discard(2)
				if prompt == "+ " {
					continue
				}
				visit(strings.TrimSpace(part.String()))
				return nil
			}
			buffered, _ := w.reader.Peek(w.reader.Buffered())
			switch {
			case isMasterPrompt(buffered):
				return errMasterSocket
			case part.Len() > size && head[0] != '\n':
				full := part.String()
				visit(strings.TrimSpace(full))
				part.Reset()
				part.Grow(size + size/8)
				part.WriteString(headerOf(full))
			}
		}
		line, err := w.reader.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		// Grow doubles, where Write alone would copy a long reply many times over.
		part.Grow(len(line))
		part.Write(line)
		total, atLineStart = total+len(line), err == nil
	}
	return fmt.Errorf("a reply is longer than %d MiB: check that --haproxy names HAProxy's stats socket", maxReply>>20)
}

// headerOf returns the lines that name a table's columns. "show servers state" puts its version first.
func headerOf(table string) string {
	rest := strings.TrimPrefix(table, "1\n")
	if !strings.HasPrefix(rest, "# ") {
		return ""
	}
	_, rows, _ := strings.Cut(rest, "\n")
	return table[:len(table)-len(rows)]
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
	command, reply = entry.WithoutSecrets(command), entry.WithoutSecrets(reply)
	return fmt.Errorf("HAProxy answered %.120q with %.300q", command, reply)
}

var errLowLevel = errors.New("the socket's access level is too low: put \"level admin\" on its \"stats socket\" line")
