package main

import (
	"bytes"
	"fmt"
	"html/template"
	"os"
)

const (
	barLength = 230
	firstRow  = 70
	rowHeight = 28
)

// html/template escapes the title, which holds the user's node IDs.
var chart = template.Must(template.New("chart").Parse(
	`<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{{.Height}}" viewBox="0 0 720 {{.Height}}" font-family="sans-serif" font-size="14" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-weight="bold">{{.Title}}</text>
<text x="116" y="56">Keys moved</text>
<text x="416" y="56">Busiest node after, over the mean</text>
{{range .Rows}}<g transform="translate(0 {{.Y}})">
<text x="16" y="14">{{.Strategy}}</text>
{{range .Bars}}<rect x="{{.X}}" width="{{.Length}}" height="18" fill="{{.Colour}}"/><text x="{{.X}}" dx="{{.Length}}" y="14" transform="translate(6)">{{.Label}}</text>
{{end}}</g>
{{end}}</svg>
`))

type bar struct {
	X, Length     int
	Colour, Label string
}

type row struct {
	Y        int
	Strategy string
	Bars     []bar
}

func writeChart(path, title string, results []result) error {
	scale := 0.25 // small excesses stay small bars
	for _, r := range results {
		scale = max(scale, r.After.PeakToMean-1)
	}
	var rows []row
	for i, r := range results {
		excess := r.After.PeakToMean - 1
		rows = append(rows, row{Y: firstRow + i*rowHeight, Strategy: r.Strategy, Bars: []bar{
			{X: 116, Length: int(barLength * r.Fraction()), Colour: "#0969da", Label: fmt.Sprintf("%.1f%%", 100*r.Fraction())},
			{X: 416, Length: int(barLength * excess / scale), Colour: "#bc4c00", Label: fmt.Sprintf("%.1f%%", 100*excess)},
		}})
	}
	var svg bytes.Buffer
	if err := chart.Execute(&svg, struct {
		Title  string
		Height int
		Rows   []row
	}{title, firstRow + len(rows)*rowHeight + 8, rows}); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
