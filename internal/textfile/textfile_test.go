package textfile_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/textfile"
)

func readByBytes(t *testing.T, wrap func(io.Reader) io.Reader, saved string) string {
	t.Helper()
	text, err := io.ReadAll(wrap(iotest.OneByteReader(strings.NewReader(saved))))
	require.NoError(t, err)
	return string(text)
}

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                             "",
		"a":                            "a",
		"é\r\n":                        "é\r\n",
		"\ufeffé\r\n":                  "é\r\n",
		"\xff\xfe\xe9\x00\r\x00\n\x00": "é\r\n",
		"\xfe\xff\x00\xe9\x00\r\x00\n": "é\r\n",
		"Zo\xeb":                       "Zo\xeb",
	} {
		assert.Equal(t, want, readByBytes(t, textfile.Decode, saved), "%q", saved)
	}
}

func TestUnixLines(t *testing.T) {
	assert.Equal(t, "a\nb\n\nc\n", readByBytes(t, textfile.UnixLines, "a\r\nb\r\rc\n"))
}
