package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/textfile"
)

const maxFileSize = 64 << 20

// readFile returns a text file as UTF-8, with its line ends as they are.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, then(err, "Check the file's name.")
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(textfile.Decode(file), maxFileSize+1))
	if len(data) > maxFileSize {
		err = fmt.Errorf("%s is larger than %s", name(path), size(maxFileSize))
	}
	return data, then(err, "Check that it is the right file.")
}

func readLayout(path string) (sharding.Rebalancer, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	layout, err := sharding.Unmarshal(data)
	if err != nil {
		return nil, then(fmt.Errorf("%s: %w", name(path), err), "Correct the file. If it is a whole topology, give it as --topology.")
	}
	return layout, nil
}

func readText(path string) (string, error) {
	data, err := readFile(path)
	switch {
	case err != nil:
		return "", err
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return "", then(fmt.Errorf("%s is not UTF-8 text, nor UTF-16 with a byte order mark", name(path)), "Save it as UTF-8.")
	case len(bytes.TrimSpace(data)) == 0:
		return "", then(fmt.Errorf("%s is empty", name(path)), "Check that it was saved.")
	}
	return string(data), nil
}

// readSQL changes no line end, since one may be inside a string.
func readSQL(path string) (string, error) {
	text, err := readText(path)
	if body := strings.TrimSpace(text); strings.Contains(body, "\r") && !strings.Contains(body, "\n") { // a comment would run to the end of the file
		return "", then(fmt.Errorf("%s ends its lines with carriage returns alone", name(path)), "Save it with Unix or Windows line endings.")
	}
	return text, err
}
