package workload

import (
	"errors"
	"io"

	json "github.com/go-json-experiment/json/v1"
)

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
