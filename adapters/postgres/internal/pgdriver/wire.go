package pgdriver

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"regexp"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// A wire lies between pgx and the server, and puts a preamble ahead of the
// statement that pgx sends: in the same packet and the same implicit transaction.
// If the preamble fails, the server skips the statement. pgx sees that error but
// none of the preamble's results, so its own driver does all the rest, and a
// guarded statement takes one round trip.
type wire struct {
	in  *bufio.Reader
	out io.Writer

	// prepared has the preambles' statements that the server holds. It is nil if
	// they must be sent every time, as they must behind a transaction pooler.
	prepared map[string]bool
	names    map[string]string
	// These are kept for their memory.
	packet, text []byte
	parameters   [][]byte

	preamble []*pgx.QueuedQuery // its arguments are strings and integers
	progress
	written  [][]byte // the bodies of notices of values to claim
	finished int      // how many of those are from statements that succeeded
	unread   int      // bytes of the message that is being passed to pgx
}

// progress is how far a statement and its preamble have got.
type progress struct {
	sent     bool
	due      int  // statements of the preamble that the server has yet to finish
	failed   bool // the server's error came before it had
	inserted int  // characters put before the text of a simple query
}

// Messages start with a type and a length, which counts itself but not the type.
const headerSize = 5

func messageSize(header []byte) int { return 1 + int(binary.BigEndian.Uint32(header[1:])) }

func (w *wire) frontend(r io.Reader, out io.Writer) *pgproto3.Frontend {
	w.in, w.out, w.unread = bufio.NewReaderSize(r, 8<<10), out, 0
	return pgproto3.NewFrontend(w, w)
}

// with calls send, and puts the preamble before whatever that executes.
func (w *wire) with(send func() error, preamble ...*pgx.QueuedQuery) (progress, error) {
	w.preamble, w.progress = append(w.preamble, preamble...), progress{}
	defer func() { w.preamble = w.preamble[:0] }()
	err := send()
	if w.failed {
		clear(w.prepared)
	}
	return w.progress, err
}

// Write is given whole messages. It looks at w only once it knows that they are
// not Terminate, which pgx sends from another goroutine.
func (w *wire) Write(messages []byte) (int, error) {
	const simpleQuery, terminate = 'Q', 'X'
	if messages[0] == terminate || len(w.preamble) == 0 {
		return w.out.Write(messages)
	}
	var packet []byte
	var err error
	switch {
	case messages[0] == simpleQuery:
		text := inline(w.preamble)
		w.inserted = len([]rune(text))
		packet, err = (&pgproto3.Query{String: text + string(messages[headerSize:len(messages)-1])}).Encode(w.packet[:0])
	case executes(messages):
		packet, err = w.encodePreamble()
		packet = append(packet, messages...)
	default: // pgx is preparing a statement, or dropping one
		return w.out.Write(messages)
	}
	if err != nil {
		return 0, err
	}
	if cap(packet) <= 4<<10 {
		w.packet = packet
	}
	n, err := w.out.Write(packet)
	if n > 0 {
		w.sent, w.due = true, len(w.preamble)
	}
	return min(n, len(messages)), err
}

func executes(messages []byte) bool {
	for ; len(messages) >= headerSize; messages = messages[messageSize(messages):] {
		if messages[0] == 'E' {
			return true
		}
	}
	return false
}

// encodePreamble names its statements, since pgx may be using the unnamed one.
func (w *wire) encodePreamble() (packet []byte, err error) {
	packet = w.packet[:0]
	for _, statement := range w.preamble {
		name := w.names[statement.SQL]
		if name == "" {
			name = "sharding_" + strconv.Itoa(len(w.names))
			w.names[statement.SQL] = name
		}
		if !w.prepared[name] {
			// These hold only our own short text, so they cannot be too long.
			packet, _ = (&pgproto3.Close{ObjectType: 'S', Name: name}).Encode(packet)
			packet, _ = (&pgproto3.Parse{Name: name, Query: statement.SQL}).Encode(packet)
			if w.prepared != nil {
				w.prepared[name] = true
			}
		}
		w.text, w.parameters = w.text[:0], w.parameters[:0]
		for _, argument := range statement.Arguments {
			start := len(w.text)
			w.text = appendText(w.text, argument)
			w.parameters = append(w.parameters, w.text[start:])
		}
		bind := pgproto3.Bind{PreparedStatement: name, Parameters: w.parameters}
		if packet, err = bind.Encode(packet); err != nil {
			return nil, err
		}
		packet, _ = (&pgproto3.Execute{}).Encode(packet)
	}
	return packet, nil
}

func appendText(text []byte, argument any) []byte {
	if number, ok := argument.(int); ok {
		return strconv.AppendInt(text, int64(number), 10)
	}
	return append(text, argument.(string)...)
}

var placeholder = regexp.MustCompile(`\$\d+`)

// inline writes statements with their arguments in place.
func inline(statements []*pgx.QueuedQuery) (text string) {
	for _, statement := range statements {
		text += placeholder.ReplaceAllStringFunc(statement.SQL, func(p string) string {
			number, _ := strconv.Atoi(p[1:])
			return pgdb.Literal(string(appendText(nil, statement.Arguments[number-1])))
		}) + ";"
	}
	return text
}

// Read passes on one message at a time, so that it knows where each begins.
func (w *wire) Read(p []byte) (int, error) {
	for w.unread == 0 {
		header, err := w.in.Peek(headerSize)
		if err != nil {
			return 0, err
		}
		kind, size := header[0], messageSize(header)
		if taken, err := w.takeWritten(kind, size); err != nil {
			return 0, err
		} else if taken {
			continue
		}
		if w.due == 0 || !w.absorbs(kind) {
			w.unread = size
		} else if _, err := w.in.Discard(size); err != nil {
			return 0, err
		}
	}
	n, err := w.in.Read(p[:min(len(p), w.unread)])
	w.unread -= n
	return n, err
}

// absorbs reports whether a message is one of the preamble's results.
func (w *wire) absorbs(kind byte) bool {
	const parsed, bound, closed, described, row, complete, failure = '1', '2', '3', 'T', 'D', 'C', 'E'
	switch kind {
	case complete:
		w.due--
		return true
	case failure:
		w.due, w.failed = 0, true
	}
	return kind == parsed || kind == bound || kind == closed || kind == described || kind == row
}

// takeWritten keeps a notice of sharding.note_values from pgx. An error undoes those of its own statement.
func (w *wire) takeWritten(kind byte, size int) (bool, error) {
	const notice, complete, failure, reach = 'N', 'C', 'E', 128 // the code follows the severity
	switch kind {
	case complete:
		w.finished = len(w.written)
	case failure:
		w.written = w.written[:w.finished]
	}
	if kind != notice {
		return false, nil
	}
	head, err := w.in.Peek(min(size, reach))
	if err != nil || !bytes.Contains(head, []byte("\x00C"+pgdb.Written+"\x00")) {
		return false, err
	}
	message := make([]byte, size)
	if _, err := io.ReadFull(w.in, message); err != nil {
		return false, io.ErrUnexpectedEOF // not even a timeout may be tried again, with half a message gone
	}
	w.written = append(w.written, message[headerSize:])
	return true, nil
}
