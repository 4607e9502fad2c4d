package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
)

// The colours have about the same contrast on white as on a dark page, so the chart needs no background.
const ink = "#757d87"

var colours = map[string]string{"pacer": "#2f81f7", "floor": ink, "reload": "#cf6a1d"}

// chart draws the latency of a change at each size, or returns nil if that was not measured.
func (rep *report) chart() []byte {
	const width, left, right, top, line, gap = 800, 250.0, 712.0, 70, 20, 18
	rows := slices.DeleteFunc(slices.Clone(rep.Rows), func(r *row) bool { return r.Title != changeRow })
	if len(rows) == 0 {
		return nil
	}
	low, high, bottom := math.Inf(1), math.Inf(-1), top
	for _, r := range rows {
		bottom += len(r.Series)*line + gap
		for _, s := range r.Series {
			low, high = min(low, math.Floor(math.Log10(s.median()))), max(high, math.Ceil(math.Log10(s.p99())))
		}
	}
	x := func(value float64) float64 { return left + (right-left)*(math.Log10(value)-low)/max(1, high-low) }

	var svg bytes.Buffer
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	text := func(x float64, y int, attributes, content string) {
		draw(`<text x="%.1f" y="%d" %s>%s</text>`, x, y, attributes, html.EscapeString(content))
	}
	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13" fill="%s">`, width, bottom+52, ink)
	const heading = "From a Marathon event to a ready server"
	draw(`<title>%s</title>`, heading)
	text(8, 24, `font-size="17" font-weight="600"`, heading)
	text(8, 44, "", "The dot is the median, and its line runs to the 99th percentile. Each step of the scale is ten times the last.")
	for power := low; power <= high; power++ {
		at := math.Pow(10, power)
		draw(`<path d="M%.1f %dV%d" stroke="%s" stroke-opacity=".3"/>`, x(at), top-6, bottom-6, ink)
		text(x(at), bottom+12, `text-anchor="middle"`, milliseconds.format(at))
	}
	y := top + line/2
	for _, r := range rows {
		text(8, y+4, `font-weight="600"`, r.Size.String())
		for _, s := range r.Series {
			colour := colours[s.Name]
			text(left-10, y+4, `text-anchor="end" fill="`+colour+`"`, s.Name)
			draw(`<path d="M%.1f %dH%.1f" stroke="%s" stroke-width="2"/>`, x(s.median()), y, x(s.p99()), colour)
			draw(`<circle cx="%.1f" cy="%d" r="5" fill="%s"/>`, x(s.median()), y, colour)
			text(width-8, y+4, `text-anchor="end" font-weight="600" fill="`+colour+`"`, milliseconds.format(s.median()))
			y += line
		}
		y += gap
	}
	text(8, bottom+42, `font-size="11"`, fmt.Sprintf("%s; %s, %d cores; simulated Marathon", rep.Machine.HAProxy, rep.Machine.CPU, rep.Machine.Cores))
	draw(`</svg>`)
	return svg.Bytes()
}
