package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"os"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/analysis"
)

//go:embed chart.svg.tmpl
var chartSource string

// html/template escapes the title and the tips, which hold the user's node IDs.
var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

const (
	margin, chartWidth = 16, 760
	blue, orange, grey = "#0969da", "#bc4c00", "#8c959f"
	green              = "#1a7f37"
)

type chart struct {
	Title             string
	TitleSize, Height float64
	Labels            []label
	Bars, Lines       []box
}

type label struct {
	X, Y float64
	Text string
	Bold bool
}

type box struct {
	X, Y, Width, Height float64
	Colour, Tip         string
}

func (c *chart) text(x, y float64, text string) {
	c.Labels = append(c.Labels, label{X: hundredths(x), Y: hundredths(y), Text: text})
}

func (c *chart) bar(b box) {
	b.X, b.Y, b.Width, b.Height = hundredths(b.X), hundredths(b.Y), hundredths(b.Width), hundredths(b.Height)
	c.Bars = append(c.Bars, b)
}

func hundredths(x float64) float64 { return math.Round(100*x) / 100 }

func (c *comparison) writeChart(path string) error {
	ch := &chart{Title: c.title()}
	ch.TitleSize = hundredths(min(15, 1100/float64(len(ch.Title)))) // long IDs must fit
	ch.drawStrategies(c.results)
	r := c.advised
	panels := []panel{
		{"Now", c.from, r.Before.Traffic, orange},
		{"On " + counted(float64(len(c.to)), "node"), c.to, r.After.Traffic, orange},
	}
	if words, traffic := r.remedy(); words != "" {
		panels = append(panels, panel{"Now, with " + words, c.from, traffic, green})
	}
	ch.drawNodes(r.name, panels)
	var svg bytes.Buffer
	if err := chartTemplate.Execute(&svg, ch); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644)
}

func (c *chart) drawStrategies(results []result) {
	const left, top, columnWidth, barLength, rowHeight = 106, 66, 216, 155, 24
	scale := 2.0
	for i, r := range results {
		c.text(margin, top+13+float64(i)*rowHeight, r.name)
		scale = max(scale, r.Before.Keys.PeakToMean, r.Before.Traffic.PeakToMean)
	}
	ratio := func(b analysis.Balance) (float64, string) {
		return b.PeakToMean / scale, fmt.Sprintf("%.2f×", b.PeakToMean)
	}
	for i, column := range []struct {
		title, colour string
		value         func(result) (length float64, text string)
	}{
		{"Keys that the change moves", blue, func(r result) (float64, string) { return r.KeysMoved, percent(r.KeysMoved) }},
		{"Busiest node now, by keys", grey, func(r result) (float64, string) { return ratio(r.Before.Keys) }},
		{"Busiest node now, by traffic", orange, func(r result) (float64, string) { return ratio(r.Before.Traffic) }},
	} {
		x := left + float64(i)*columnWidth
		c.text(x, top-10, column.title)
		for row, r := range results {
			length, text := column.value(r)
			y := top + float64(row)*rowHeight
			c.bar(box{X: x, Y: y, Width: length * barLength, Height: 17, Colour: column.colour})
			c.text(x+length*barLength+6, y+13, text)
		}
	}
	c.Height = top + float64(len(results))*rowHeight
}

// A panel is the traffic of each node.
type panel struct {
	title   string
	nodes   []sharding.Node
	traffic analysis.Balance
	colour  string
}

func (p panel) busiestOf(nodes []sharding.Node) string {
	return slices.MaxFunc(nodes, func(a, b sharding.Node) int { return cmp.Compare(p.traffic.Nodes[a.ID], p.traffic.Nodes[b.ID]) }).ID
}

// drawNodes gives all panels one scale, on which an even share has the same height.
func (c *chart) drawNodes(strategy string, panels []panel) {
	const gap, plotHeight = 28, 150
	c.Labels = append(c.Labels, label{
		X: margin, Y: c.Height + 28, Bold: true,
		Text: "Traffic on each node under " + strategy + "; the dashed line is an even share",
	})
	top, highest := c.Height+64, 0.0
	for _, p := range panels {
		highest = max(highest, p.traffic.PeakToMean)
	}
	width := (chartWidth-2*margin+gap)/float64(len(panels)) - gap
	for i, p := range panels {
		c.drawPanel(p, box{X: margin + float64(i)*(width+gap), Y: top, Width: width, Height: plotHeight}, highest)
	}
	c.Height = top + plotHeight + 28
}

func (c *chart) drawPanel(p panel, area box, highest float64) {
	const maxBars = 100
	c.text(area.X, area.Y-10, fmt.Sprintf("%s: %.2f×", p.title, p.traffic.PeakToMean))
	var total float64
	for _, node := range p.nodes {
		total += p.traffic.Nodes[node.ID]
	}
	bottom, perBar := area.Y+area.Height, (len(p.nodes)+maxBars-1)/maxBars
	groups := slices.Collect(slices.Chunk(p.nodes, perBar))
	step, even := area.Width/float64(len(groups)), area.Height/highest
	for i, group := range groups {
		busiest := p.busiestOf(group)
		height := even * p.traffic.Nodes[busiest] / total * float64(len(p.nodes))
		c.bar(box{
			X: area.X + float64(i)*step, Y: bottom - height, Width: 0.85 * step, Height: height,
			Colour: p.colour, Tip: fmt.Sprintf("%q: %s", busiest, percent(p.traffic.Nodes[busiest]/total)),
		})
	}
	c.Lines = append(c.Lines, box{X: hundredths(area.X), Y: hundredths(bottom - even), Width: hundredths(area.Width)})
	caption := "the busiest is " + brief(p.busiestOf(p.nodes), 16)
	if perBar > 1 {
		caption = fmt.Sprintf("a bar is the busiest of %d nodes", perBar)
	}
	c.text(area.X, bottom+18, caption)
}
