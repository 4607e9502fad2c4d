package workload

import (
	"math"
	"time"

	json "github.com/go-json-experiment/json/v1"
)

// Settings are an app's labels or its environment.
type Settings map[string]Value

// Value is a JSON scalar as text. Anything else, such as a reference to a secret, is
// [NotText], so that it fails as a label's value would and never passes for an empty one.
type Value string

// NotText stands for a value that is not a scalar.
const NotText = "\x00"

// UnmarshalJSON takes any value.
func (v *Value) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(v))
	case '{', '[', 'n':
		*v = NotText
	default:
		*v = Value(data)
	}
	return nil
}

// present records only that a value is there and is not null.
type present bool

func (p *present) UnmarshalJSON(data []byte) error {
	*p = string(data) != "null"
	return nil
}

// answer is a boolean that may be missing. Unlike a pointer, it costs no allocation.
type answer uint8

// The answers.
const (
	noAnswer answer = iota
	Yes
	No
	badAnswer
)

func (a *answer) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case "true":
		*a = Yes
	case "false":
		*a = No
	case "null":
	default:
		*a = badAnswer
	}
	return nil
}

// Moment is a time in Unix milliseconds, or 0 if there is none.
type Moment int64

// Sometime stands for a value that is not a time. It is later than all others.
const Sometime Moment = math.MaxInt64

// UnmarshalJSON never fails.
func (m *Moment) UnmarshalJSON(data []byte) error {
	var t time.Time
	if t.UnmarshalJSON(data) != nil {
		*m = Sometime
	} else if !t.IsZero() {
		*m = Moment(t.UnixMilli())
	}
	return nil
}

// timestamp is a time that never fails to decode, since that would cost the fields after it too.
type timestamp struct {
	time.Time
	bad bool
}

func (t *timestamp) UnmarshalJSON(data []byte) error {
	t.bad = t.Time.UnmarshalJSON(data) != nil && string(data) != `""`
	return nil
}
