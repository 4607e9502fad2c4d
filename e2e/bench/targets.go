package main

import "math"

type title string

const (
	changeRow        title = "Event to server ready"
	cpuRow           title = "CPU for a change, HAProxy's included"
	simulationRow    title = "The simulated Marathon alone"
	busyRow          title = "Event to server ready, with full passes running"
	newAppRow        title = "New app to first routed response"
	narrowBurstRow   title = "1,000 events in one second, over up to 100 apps"
	wideBurstRow     title = "1,000 events in one second, over up to 1,000 apps"
	passRow          title = "A full pass that changes nothing"
	fillRow          title = "Filling an empty HAProxy"
	memoryRow        title = "pacer's memory"
	idleRow          title = "Idle, as a share of one core"
	churnRow         title = "100 changes a second, under load with 100 streams"
	dataPlaneRow     title = "Event to server ready, over the Data Plane API stand-in"
	dataPlaneFillRow title = "Filling an empty HAProxy, over the Data Plane API stand-in"
	targetsRow       title = "Event to server ready on all of 10 HAProxies"
)

// The series that targets refer to, besides those named after a contender.
const (
	dynamicName     = "pacer, dynamic backends"
	spareName       = "pacer, spare backends"
	convergedName   = "last event to converged"
	fetchesName     = "fetches for each changed app"
	concurrencyName = "most requests at once"
	changingName    = "changing commands"
	timeName        = "time"
	peakName        = "peak memory"
	bareName        = "bare pipelined load"
	residentName    = "resident"
	requestsName    = "requests for each server"
	failedName      = "failed requests"
	cutName         = "cut streams"
	workersName     = "HAProxy workers"
)

// verdict compares a figure with its target.
type verdict struct {
	Measure string  `json:"measure"`
	Value   float64 `json:"value"`
	Unit    unit    `json:"unit"`
	Target  string  `json:"target"`
	Met     bool    `json:"met"`
}

const times unit = "times"

// The milliseconds that a change may take beyond its ratios, as simpler code is worth that much.
const (
	medianSlack = 1
	p99Slack    = 10
)

func (r *row) atMost(measure string, value, limit float64, u unit) {
	if !math.IsNaN(limit) {
		r.note(verdict{measure, value, u, "at most " + u.format(limit), value <= limit})
	}
}

func (r *row) atLeast(measure string, value, limit float64, u unit) {
	r.note(verdict{measure, value, u, "at least " + u.format(limit), value >= limit})
}

// note gives no verdict on what the row does not have. A measure that broke off is among the report's
// failures, and -only or -sizes may have left out what a figure is compared with.
func (r *row) note(v verdict) {
	if !math.IsNaN(v.Value) && !math.IsInf(v.Value, 0) {
		r.Verdicts = append(r.Verdicts, v)
	}
}

func (rep *report) judge() {
	for _, r := range rep.Rows {
		rep.judgeAnySize(r)
		if r.Size == standard {
			r.judgeStandard()
			r.judgeRequests()
			r.judgePolicies()
		}
	}
}

// judgeStandard has the targets that are set for 10,000 tasks.
func (r *row) judgeStandard() {
	r.judgeFairness()
	r.judgeLimit()
	r.judgeRollouts()
	r.judgeLeader()
	pacer, reload := r.find("pacer"), r.find("reload")
	switch r.Title {
	case changeRow:
		r.atMost("pacer, against reload / 300 + 1 ms", pacer.median(), reload.median()/300+medianSlack, milliseconds)
		r.atMost("pacer, against 2 floors + 1 ms", pacer.median(), 2*r.find("floor").median()+medianSlack, milliseconds)
	case busyRow:
		// Reload's median is a stricter yardstick than its p99, and needs fewer samples.
		r.atMost("pacer's p99, against reload's median / 80 + 10 ms", pacer.p99(), reload.median()/80+p99Slack, milliseconds)
	case cpuRow:
		// A median would leave out the garbage collections that changes cause.
		r.atLeast("reload / pacer, by their means", reload.mean()/pacer.mean(), 100, times)
	case newAppRow:
		r.atLeast("reload / dynamic", reload.median()/r.find(dynamicName).median(), 100, times)
		r.atLeast("reload / spare", reload.median()/r.find(spareName).median(), 100, times)
	case narrowBurstRow, wideBurstRow:
		r.atMost("slowest to converge", r.find(convergedName).worst(), 250, milliseconds)
		r.atMost(fetchesName, r.find(fetchesName).median(), 1.25, count)
		r.atMost(concurrencyName, r.find(concurrencyName).worst(), 10, count)
	case dataPlaneFillRow:
		r.atMost(requestsName, r.find(requestsName).worst(), 2.5, count)
	case memoryRow:
		r.atMost("largest resident", r.find(residentName).worst(), 60, mebibytes)
	case idleRow:
		r.atMost("pacer and HAProxy", pacer.worst()+r.find("HAProxy").worst(), 2, percent)
	}
}

func (rep *report) judgeAnySize(r *row) {
	growth := func(name string, from shape) float64 {
		return r.find(name).median() / rep.find(r.Title, from).find(name).median()
	}
	switch {
	case r.Title == changeRow && r.Size == large:
		r.atMost("pacer / pacer at "+small.String(), growth("pacer", small), 1.5, times)
	case r.Title == changeRow && r.Size == oneLargeApp:
		r.atMost("pacer / floor", r.find("pacer").median()/r.find("floor").median(), 1.5, times)
	case r.Title == memoryRow && r.Size == large:
		r.atMost("largest resident", r.find(residentName).worst(), 250, mebibytes)
	case r.Title == fillRow && (r.Size == standard || r.Size == oneLargeApp):
		r.atMost("pacer / bare", r.find("pacer").median()/r.find(bareName).median(), 1.5, times)
	case r.Title == passRow:
		tenth := shape{r.Size.Apps / 10, r.Size.Each}
		r.atMost(changingName, r.find(changingName).worst(), 0, count)
		r.atMost("time / time at "+tenth.String(), growth(timeName, tenth), 12, times)
		r.atMost("memory / memory at "+tenth.String(), growth(peakName, tenth), 12, times)
	case r.Title == churnRow:
		r.atMost(failedName, r.find(failedName).worst(), 0, count)
		r.atMost(cutName, r.find(cutName).worst(), 0, count)
		r.atMost(workersName, r.find(workersName).worst(), 1, count)
	}
}
