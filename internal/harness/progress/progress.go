// Package progress draws a one-line progress bar for the example programs.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	width     = 30
	interval  = 50 * time.Millisecond
	clearLine = "\r\x1b[K"
)

// A Bar is safe for concurrent use.
type Bar struct {
	terminal io.Writer // nil if there is none

	mu    sync.Mutex
	drawn time.Time // zero while the line is empty
}

// New returns a bar that draws on w if w is a terminal, and is otherwise silent.
func New(w io.Writer) *Bar {
	if file, ok := w.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			return &Bar{terminal: w}
		}
	}
	return &Bar{}
}

// Set shows a fraction from 0 to 1 and a short note. It may be called often:
// it redraws at most 20 times a second.
func (b *Bar) Set(fraction float64, note string) {
	if b.terminal == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.drawn) < interval {
		return
	}
	b.drawn = time.Now()
	percent := 0
	if fraction > 0 { // false for the NaN of an empty job
		percent = int(100 * min(fraction, 1))
	}
	filled := strings.Repeat("=", percent*width/100)
	fmt.Fprintf(b.terminal, "%s[%-*s] %3d%% %s", clearLine, width, filled, percent, note)
}

// Done erases the bar. A later Set draws it again.
func (b *Bar) Done() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.drawn.IsZero() {
		fmt.Fprint(b.terminal, clearLine)
		b.drawn = time.Time{}
	}
}
