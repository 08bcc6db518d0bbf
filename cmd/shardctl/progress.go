package main

import (
	"fmt"
	"time"

	"github.com/sharding/sharding/migrate"
)

// A display shows a run: as a bar on a terminal, and otherwise as plain lines.
// The mover calls it one call at a time.
type display struct {
	*app
	expected     migrate.Share
	start, shown time.Time
	latest       migrate.Progress
	nodes        int // dumped or loaded
}

func (d *display) progress(p migrate.Progress) {
	d.latest = p
	d.show(false, d.describe)
}

// show prints a plain line every ten seconds, and for news.
func (d *display) show(news bool, describe func() (fraction float64, text string)) {
	switch {
	case d.columns > 0 && time.Since(d.shown) > 100*time.Millisecond:
		fraction, text := describe()
		line := []rune(d.bar(fraction, 1) + " " + text)
		fmt.Fprint(d.text(), "\r", string(line[:min(len(line), d.columns-1)]), "\x1b[K")
	case d.columns == 0 && (news || min(time.Since(d.shown), time.Since(d.start)) > 10*time.Second):
		_, text := describe()
		d.say("%s", text)
	default:
		return
	}
	d.shown = time.Now()
}

// describe goes by rows until the first move ends, since one move may be the whole plan.
func (d *display) describe() (fraction float64, text string) {
	p := d.latest
	fraction, left := p.Fraction(), p.Remaining
	if p.Slots == 0 && p.Rows > 0 && d.expected.Rows > 0 {
		fraction = min(float64(p.Rows)/float64(d.expected.Rows), 0.99)
		left = time.Duration(float64(p.Elapsed) * (1 - fraction) / fraction)
	}
	text = fmt.Sprintf("%d%%, %s of %s, %s sent", int(100*fraction), number(p.Slots), count(p.TotalSlots, "slot"), size(p.Bytes))
	if left >= time.Second {
		text += fmt.Sprintf(", %v left", left.Round(time.Second))
	}
	return fraction, text
}

func (d *display) event(e migrate.Event) {
	pair := fmt.Sprintf("%s from %s to %s", count(e.Slots, "slot"), name(e.From), name(e.To))
	switch {
	case e.Step == migrate.StepMoved && d.columns == 0 && e.From != "":
		d.say("Moved %s: %s, frozen for %v.", pair, count(e.Rows, "row"), e.Frozen.Round(100*time.Microsecond))
	case e.Step == migrate.StepCutting:
		d.clear()
		d.say("Giving keys their new slots.")
	case e.Step == migrate.StepRecovered && e.Err == nil && e.From != "":
		d.clear()
		d.say("Ended an earlier move of %s.", pair)
	}
}

func (d *display) clear() {
	if d.columns > 0 {
		fmt.Fprint(d.text(), "\r\x1b[K")
	}
}
