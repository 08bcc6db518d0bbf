// Package textfile reads text as editors, shells and spreadsheets save it.
// The root package must not import it, since it links golang.org/x/text.
package textfile

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns r as UTF-8 with no byte order mark. Text that begins with a
// UTF-16 mark is converted. Any other bytes pass unchanged, valid or not, so
// the caller can refuse them where it knows the line.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// UnixLines returns r with each CRLF and each lone CR turned into LF.
func UnixLines(r io.Reader) io.Reader { return &lineEndReader{r: r} }

type lineEndReader struct {
	r       io.Reader
	afterCR bool
}

func (r *lineEndReader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	if !r.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	out := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			out = append(out, '\n')
		} else if c != '\n' || !r.afterCR {
			out = append(out, c)
		}
		r.afterCR = c == '\r'
	}
	return len(out), err
}
