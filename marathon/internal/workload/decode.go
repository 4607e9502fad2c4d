package workload

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	json "github.com/go-json-experiment/json/v1"
)

// Replies are decoded by a copy of Go 1.27's encoding/json, which takes half the time of 1.26's.

// A cluster of 100,000 tasks takes about 70 MiB, and an app of 5,000 about 4 MiB.
const (
	MaxReply = 512 << 20
	MaxEntry = 32 << 20
)

var (
	// ErrOversized spoils a whole reply.
	ErrOversized      = fmt.Errorf("the reply is over the limit of %d MiB, or of %d MiB for anything in it but an app", MaxReply>>20, MaxEntry>>20)
	errEntryOversized = fmt.Errorf("its description is over the limit of %d MiB, so split it or shorten its labels and environment", MaxEntry>>20)
)

// decoder reads a reply one entry at a time, within the limits.
type decoder struct {
	*json.Decoder
	source io.Reader
	// opening is JSON that leads up to the first entry.
	opening     string
	read, limit int
	err         error
}

func newDecoder(r io.Reader, opening string) *decoder {
	d := &decoder{source: r, opening: opening, limit: MaxEntry}
	d.Decoder = json.NewDecoder(d)
	return d
}

// Read stops at the limit, and remembers the source's error.
func (d *decoder) Read(p []byte) (n int, err error) {
	if d.read >= d.limit {
		d.err = ErrOversized
	}
	if d.err == nil {
		n, d.err = d.source.Read(p[:min(len(p), d.limit-d.read)])
		d.read += n
	}
	if n > 0 {
		return n, nil
	}
	return 0, d.err
}

// entry decodes the next value. An entryErr spoils that value alone, and an err the whole reply.
func (d *decoder) entry(into any) (entryErr, err error) {
	if errors.Is(d.err, ErrOversized) {
		return nil, d.err // It was hit before the entry began.
	}
	d.limit = min(d.read+MaxEntry, MaxReply)
	entryErr = d.Decode(into)
	if errors.Is(entryErr, ErrOversized) && d.read < MaxReply {
		return errEntryOversized, d.skipOversized(into)
	}
	_, malformed := errors.AsType[*json.SyntaxError](entryErr)
	if malformed || errors.Is(entryErr, io.ErrUnexpectedEOF) || d.err != nil && errors.Is(entryErr, d.err) {
		return nil, entryErr
	}
	return entryErr, nil
}

// skipOversized decodes what it can of the entry that has just hit the limit, and moves past it.
func (d *decoder) skipOversized(into any) error {
	d.limit, d.err = MaxReply, nil
	rest := bufio.NewReader(io.MultiReader(d.Buffered(), d))
	if err := decodeSmallFields(rest, into, 1); err != nil {
		return err
	}
	// A json.Decoder cannot go on after an error, so a new one is led to the same place. Reading
	// through rest again would keep the old one's buffer alive.
	ahead, _ := rest.Peek(rest.Buffered())
	d.limit = min(d.read+MaxEntry, MaxReply)
	d.Decoder = json.NewDecoder(io.MultiReader(strings.NewReader(d.opening+"{}"), bytes.NewReader(ahead), d))
	for {
		if token, err := d.Token(); err != nil || token == json.Delim('}') {
			return err
		}
	}
}

// expect reads one bracket or brace.
func (d *decoder) expect(want json.Delim, otherwise error) error {
	token, err := d.Token()
	if err == nil && token != want {
		return otherwise
	}
	return err
}

// end makes sure that nothing follows, which also frees the connection for the next request.
func (d *decoder) end() error {
	_, err := d.Token()
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err == nil {
		return errors.New("there is more after the end of the JSON")
	}
	return err
}

// wire is an app or a pod as it is decoded.
type wire[T any] interface {
	*T
	workload(entryErr error) *Workload
}

// list decodes an array of apps or pods.
func list[T any, P wire[T]](d *decoder, notList error, add func(*Workload)) error {
	if err := d.expect('[', notList); err != nil {
		return err
	}
	for d.More() {
		entry := P(new(T))
		entryErr, err := d.entry(entry)
		if err != nil {
			return err
		}
		add(entry.workload(entryErr))
	}
	return d.expect(']', notList)
}

// DecodeApps reads a reply of /v2/apps.
func DecodeApps(r io.Reader, add func(*Workload)) error {
	errNoAppList := errors.New(`the JSON has no "apps" array`)
	d := newDecoder(r, `{"apps":[`)
	if err := d.expect('{', errNoAppList); err != nil {
		return err
	}
	found := false
	for d.More() {
		key, err := d.Token()
		switch {
		case err != nil:
		case key == "apps":
			found, err = true, list[appJSON](d, errNoAppList, add)
		default:
			err = d.Decode(new(present))
		}
		if err != nil {
			return err
		}
	}
	if err := d.expect('}', errNoAppList); err != nil {
		return err
	}
	if !found {
		return errNoAppList
	}
	return d.end()
}

// DecodePods reads a reply of /v2/pods/::status.
func DecodePods(r io.Reader, add func(*Workload)) error {
	d := newDecoder(r, "[")
	if err := list[podJSON](d, errors.New("the JSON is not an array of pods"), add); err != nil {
		return err
	}
	return d.end()
}

// lastBuffer spares each event the growing of a new one, up to maxKeptBuffer. A sync.Pool would lose it
// to the collections that one read of a large app causes.
var lastBuffer atomic.Pointer[bytes.Buffer]

const maxKeptBuffer = 8 << 20

// decodeOne reads a reply that holds a single value. depth is as for [decodeSmallFields].
func decodeOne(r io.Reader, into any, depth int) (entryErr, err error) {
	buffer := cmp.Or(lastBuffer.Swap(nil), new(bytes.Buffer))
	defer func() {
		buffer.Reset()
		if buffer.Cap() <= maxKeptBuffer {
			lastBuffer.Store(buffer)
		}
	}()
	if _, err := buffer.ReadFrom(io.LimitReader(r, MaxEntry+1)); err != nil {
		return nil, err
	}
	if buffer.Len() > MaxEntry {
		return errEntryOversized, decodeSmallFields(bufio.NewReader(io.MultiReader(buffer, io.LimitReader(r, MaxReply-MaxEntry))), into, depth)
	}
	entryErr = json.Unmarshal(buffer.Bytes(), into)
	if _, malformed := errors.AsType[*json.SyntaxError](entryErr); malformed {
		return nil, entryErr
	}
	return entryErr, nil
}

// Decode is decodeOne for a reply that is of no use if any of it is wrong.
func Decode(r io.Reader, into any) error {
	entryErr, err := decodeOne(r, into, 1)
	if entryErr != nil && err == nil {
		return errors.New(ExplainError(entryErr))
	}
	return err
}

// DecodeByID reads the reply that describes one app, or the status of one pod.
func DecodeByID(r io.Reader, kind Kind, id string) (w *Workload, err error) {
	var entryErr error
	if kind == PodKind {
		var pod podJSON
		entryErr, err = decodeOne(r, &pod, 1)
		w = pod.workload(entryErr)
	} else {
		var reply struct {
			App appJSON `json:"app"`
		}
		entryErr, err = decodeOne(r, &reply, 2)
		w = reply.App.workload(entryErr)
	}
	if err == nil && w.ID != id {
		err = fmt.Errorf("the reply does not describe %.200q", id)
	}
	return w, err
}

// DecodeDefinition reads an earlier version of an app or pod.
func DecodeDefinition(r io.Reader, of *Workload) (older *Workload, err error) {
	if of.Kind == PodKind {
		var pod podJSON
		err = Decode(r, &pod.Spec)
		older = pod.workload(nil)
	} else {
		var app appJSON
		err = Decode(r, &app)
		older = app.workload(nil)
	}
	if err != nil {
		return nil, err
	}
	if older.Definition.Version.IsZero() {
		return nil, errors.New("the reply is not a definition")
	}
	older.ID, older.Earlier = of.ID, true
	return older, nil
}

// ExplainReply says plainly why a reply is not JSON.
func ExplainReply(err error) error {
	switch syntax, malformed := errors.AsType[*json.SyntaxError](err); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), malformed && strings.Contains(syntax.Error(), "unexpected end"):
		return errors.New("the reply is empty or cut off")
	case malformed:
		return fmt.Errorf("the reply is not JSON: %w", err)
	default:
		return err
	}
}

// ExplainError words a decoding error in Marathon's terms, not Go's.
func ExplainError(entryErr error) string {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](entryErr); ok {
		return fmt.Sprintf("the field %.100q has an unexpected %.40s", strings.TrimPrefix(strings.TrimPrefix(mismatch.Field, "appJSON."), "podJSON."), mismatch.Value)
	}
	return fmt.Sprintf("%.200s", entryErr)
}

// An oversized entry keeps its fields of up to maxField, and once a few of those have added up, only
// those of up to smallField.
const (
	maxField   = 1 << 20
	smallField = 4 << 10
)

// decodeSmallFields reads one JSON object of any size, after any comma, and decodes it without its large
// fields. That leaves an app its id, and most often its labels. depth is 1 to choose among the object's own
// fields, and 2 for those of the object that it wraps.
func decodeSmallFields(r io.ByteReader, into any, depth int) error {
	var (
		kept                        []byte
		level, field                int
		inString, escaped, dropping bool
	)
	for {
		c, err := r.ReadByte()
		if err != nil {
			return err
		}
		endsField := false
		switch {
		case inString:
			inString, escaped = escaped || c != '"', !escaped && c == '\\'
		case c == ' ' || c == '\t' || c == '\r' || c == '\n', level == 0 && c == ',':
			continue
		case level == 0 && c != '{':
			return ErrOversized
		case c == '"':
			inString = true
		case c == '{' || c == '[':
			level++
			if level == depth {
				field = len(kept) + 1
			}
		case c == '}' || c == ']':
			endsField = level == depth
			level--
		case c == ',':
			endsField = level == depth
		}
		if endsField {
			if dropping {
				kept = append(kept[:field], `"":0`...)
			}
			dropping, field = false, len(kept)+1
		}
		if !dropping {
			kept = append(kept, c)
			size := len(kept) - field
			dropping = level >= depth && (size > maxField || size > smallField && len(kept) > maxField*4)
		}
		if len(kept) > MaxEntry {
			return ErrOversized
		}
		if level == 0 {
			break
		}
	}
	// Any other error spoils only the entry, which has one already.
	if malformed, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(kept, into)); ok {
		return malformed
	}
	return nil
}
