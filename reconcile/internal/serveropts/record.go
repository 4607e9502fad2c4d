package serveropts

import (
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// Record spells exactly those of a server's options that neither HAProxy nor the block of its
// [haproxy.OptionsNumber] tells. The check is apart, since a server from the warm folder may lack just that.
type Record struct{ Check, Other string }

// String returns the value of an entry, as in "check+inter:5000+fall:3|maxconn:50".
func (r Record) String() string { return r.Check + "|" + r.Other }

// ParseRecord is the inverse of [Record.String].
func ParseRecord(value string) (r Record) {
	r.Check, r.Other, _ = strings.Cut(value, "|")
	return r
}

// Recorder makes records. It remembers the last, as the servers of a service mostly have the same.
// The zero value is ready for use.
type Recorder struct {
	check  app.Check
	other  haproxy.ServerSpec
	record Record
}

// Of returns the record of a server.
func (r *Recorder) Of(spec *haproxy.ServerSpec) Record {
	var check app.Check
	if spec.Check != nil && *spec.Check != haproxy.PassiveCheck {
		check = *spec.Check
		check.Port = 0 // It differs for each task, and HAProxy reports it.
	}
	other := haproxy.ServerSpec{SlowStart: spec.SlowStart, Options: spec.Options, Authority: spec.Authority, HashesAddress: spec.HashesAddress}
	if !spec.Verifies() {
		other.Options.HTTP2, other.Options.SendProxy = false, 0
	}
	if spec.Cookie != "" {
		other.Cookie = "own"
	}
	if check == r.check && other == r.other {
		return r.record
	}
	r.check, r.other, r.record = check, other, Record{Other: spell(other)}
	if check != (app.Check{}) {
		r.record.Check = spell(haproxy.ServerSpec{Check: new(check)})
	}
	return r.record
}

func spell(spec haproxy.ServerSpec) string {
	var words []string
	Each(&spec, func(option Option) {
		if option.Keyword != "weight" {
			words = append(words, strings.TrimSuffix(option.Keyword+":"+option.Argument, ":"))
		}
	})
	return strings.Join(words, "+")
}

// Records are the sets of options that one service's servers have, by number.
type Records map[haproxy.OptionsNumber]Record

// Under returns the options of the servers that have a number, or false if those are not known.
func (rs Records) Under(number haproxy.OptionsNumber) (Record, bool) {
	record, isKnown := rs[number]
	return record, isKnown || number.IsPlain()
}

// NumberFor returns the number that a server's record has, or else one that is free for it. It passes over the
// numbers that are barred, and returns the server's [haproxy.ServerSpec.UnknownNumber] if none is left.
func (rs Records) NumberFor(spec *haproxy.ServerSpec, record Record, isBarred func(haproxy.OptionsNumber) bool) haproxy.OptionsNumber {
	if record == (Record{}) && !isBarred(spec.PlainNumber()) {
		return spec.PlainNumber()
	}
	for number := range spec.NumbersFor(record.String()) {
		if has, isTaken := rs[number]; (!isTaken || has == record) && !isBarred(number) {
			return number
		}
	}
	return spec.UnknownNumber()
}

// With adds a record, in place unless there was none.
func (rs Records) With(number haproxy.OptionsNumber, record Record) Records {
	if rs == nil {
		rs = Records{}
	}
	rs[number] = record
	return rs
}
