package topology

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/feed"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/safefile"
)

// FileConfig configures a [File]. The zero value works.
type FileConfig struct {
	// Options are passed to [sharding.Unmarshal], for a custom hash.
	Options []sharding.Option
	// PollInterval is how often Watch reads the file; 0 means 250 ms.
	PollInterval time.Duration
}

// File is a [Store] in a JSON file, which the processes of one machine may
// share. A swap replaces the whole file, and is on disk before anyone acts on
// it. Writers take turns through a second file, named as the first plus ".lock".
// Each of its [Notes] is a file too, named as the first plus ".note-" and its name.
type File struct {
	path string
	cfg  FileConfig
	last atomic.Pointer[decoded] // a large table is slow to decode, and requests may be waiting
}

type decoded struct {
	data []byte
	doc  Document
}

// NewFile returns the store at path, whose folder must exist. The first swap
// creates the file.
func NewFile(path string, cfg FileConfig) (*File, error) {
	if path == "" {
		return nil, fmt.Errorf("%w config: the path is empty", ErrInvalid)
	}
	if cfg.PollInterval < 0 {
		return nil, fmt.Errorf("%w config: PollInterval is %v", ErrInvalid, cfg.PollInterval)
	}
	path, err := filepath.Abs(path)
	if err == nil {
		_, err = os.Stat(filepath.Dir(path))
	}
	if err != nil {
		return nil, fmt.Errorf("%w config: %w", ErrInvalid, err)
	}
	cfg.Options = slices.Clone(cfg.Options)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, 250*time.Millisecond)
	return &File{path: path, cfg: cfg}, nil
}

// Load implements [Store].
func (f *File) Load(ctx context.Context) (Document, error) {
	data, err := f.read(ctx)
	if err != nil {
		return Document{}, err
	}
	doc, _, err := f.decode(data)
	return doc, err
}

// CompareAndSwap implements [Store]. It never overwrites a file that it cannot
// read.
func (f *File) CompareAndSwap(ctx context.Context, next Document) error {
	encoded, err := f.encode(next)
	if err = cmp.Or(err, CheckAddresses(ctx, f, next)); err != nil {
		return err
	}
	var refusal error
	err = safefile.Replace(ctx, f.path, func(old []byte, exists bool) ([]byte, error) {
		var stored uint64
		if exists {
			_, stored, refusal = f.decode(old)
		}
		refusal = cmp.Or(refusal, checkSuccessor(stored, next.Version))
		return encoded.data, refusal
	})
	if err != nil && refusal == nil {
		return fmt.Errorf("topology: %w", err)
	}
	if err == nil {
		f.last.Store(encoded)
	}
	return refusal
}

// Watch implements [Store]. It reports a change that does not raise the version
// as [ErrRewound].
func (f *File) Watch(ctx context.Context) iter.Seq2[Document, error] {
	return feed.Source[Document]{
		Read:        f.read,
		Decode:      f.decode,
		Wait:        func(ctx context.Context) { _ = retry.Sleep(ctx, f.cfg.PollInterval) },
		ErrNotFound: ErrNotFound,
		ErrRewound:  ErrRewound,
	}.Watch(ctx)
}

// Note implements [Notes].
func (f *File) Note(ctx context.Context, name string) ([]byte, uint64, error) {
	if err := checkNoteName(name); err != nil {
		return nil, 0, err
	}
	var saved note
	data, err := safefile.Read(ctx, f.notePath(name))
	if err == nil {
		err = json.Unmarshal(data, &saved)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fmt.Errorf("topology: reading %s: %w", f.notePath(name), err)
	}
	return saved.Data, saved.Version, nil
}

// SwapNote implements [Notes].
func (f *File) SwapNote(ctx context.Context, name string, version uint64, data []byte) error {
	if err := checkNoteName(name); err != nil {
		return err
	}
	return safefile.Replace(ctx, f.notePath(name), func(old []byte, exists bool) ([]byte, error) {
		var saved note
		if exists {
			if err := json.Unmarshal(old, &saved); err != nil {
				return nil, fmt.Errorf("topology: reading %s: %w", f.notePath(name), err)
			}
		}
		if err := checkSuccessor(saved.Version, version+1); err != nil {
			return nil, err
		}
		return json.Marshal(note{version + 1, data})
	})
}

func (f *File) notePath(name string) string { return f.path + ".note-" + name }

func (f *File) read(ctx context.Context) ([]byte, error) {
	data, err := safefile.Read(ctx, f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w at %s", ErrNotFound, f.path)
	case err != nil:
		return nil, fmt.Errorf("topology: %w", err)
	}
	return data, nil
}

func (f *File) decode(data []byte) (Document, uint64, error) {
	last := f.last.Load()
	if last == nil || !bytes.Equal(data, last.data) {
		doc, err := Unmarshal(data, f.cfg.Options...)
		if err != nil {
			return Document{}, 0, fmt.Errorf("%w (in %s)", err, f.path)
		}
		last = &decoded{data, doc}
		f.last.Store(last)
	}
	return last.doc.Clone(), last.doc.Version, nil
}

// encode refuses a document that could be saved but never loaded, as when the
// store lacks the layout's custom hash.
func (f *File) encode(doc Document) (*decoded, error) {
	data, err := doc.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if doc, err = Unmarshal(data, f.cfg.Options...); err != nil {
		return nil, err
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, append(data, '\n'), "", "  ")
	return &decoded{indented.Bytes(), doc}, err
}
