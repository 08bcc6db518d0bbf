package sqlbackup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/document"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

const (
	manifestFile = "manifest.json"
	topologyFile = "topology.json"
)

// A manifest is written last, so a folder that has one is a whole backup. Its JSON is frozen.
type manifest struct {
	Format int               `json:"format"`
	Engine string            `json:"engine"`
	Taken  time.Time         `json:"taken"`
	SHA256 map[string]string `json:"sha256"` // by file name
}

func dumpFile(id string) string { return url.QueryEscape(id) + ".sql" }

// writeFile creates a file that only its owner can read, and returns its checksum once it is on disk.
func writeFile(path string, write func(io.Writer) error) (sum string, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	if err = write(io.MultiWriter(file, hash)); err == nil {
		err = file.Sync()
	}
	return hex.EncodeToString(hash.Sum(nil)), errors.Join(err, file.Close())
}

func writeJSON(path string, value any) (sum string, err error) {
	return writeFile(path, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	})
}

func syncFolder(dir string) error {
	if runtime.GOOS == "windows" { // which cannot
		return nil
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// A folder is a backup whose every file has been checked.
type folder struct {
	manifest
	dir string
	doc topology.Document
}

func openFolder(ctx context.Context, e Engine, dir string, options []sharding.Option) (*folder, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	if err := f.check(ctx, e, options); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", shardsql.ErrBackup, dir, err)
	}
	return f, nil
}

func (f *folder) check(ctx context.Context, e Engine, options []sharding.Option) error {
	data, err := os.ReadFile(filepath.Join(f.dir, manifestFile))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("it has no %s, so it was never finished", manifestFile)
	} else if err != nil {
		return err
	}
	if err = document.CheckFormat(data, 1); err == nil {
		err = document.Decode(data, &f.manifest)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", manifestFile, err)
	case f.Engine != e.Name():
		return fmt.Errorf("it is for %q, not %s", f.Engine, e.Name())
	}
	if err = f.checkFile(ctx, topologyFile); err == nil {
		data, err = os.ReadFile(filepath.Join(f.dir, topologyFile))
	}
	if err == nil {
		f.doc, err = topology.Unmarshal(data, options...)
	}
	if err != nil {
		return err
	}
	return eachNode(ctx, f.doc.Layout.Nodes(), func(ctx context.Context, node sharding.Node) error { return f.checkFile(ctx, dumpFile(node.ID)) })
}

func (f *folder) checkFile(ctx context.Context, name string) error {
	hash := sha256.New()
	err := f.read(ctx, name, func(r io.Reader) error {
		_, err := io.Copy(hash, r)
		return err
	})
	if err == nil && hex.EncodeToString(hash.Sum(nil)) != f.SHA256[name] {
		return fmt.Errorf("%s does not match its checksum", name)
	}
	return err
}

func (f *folder) read(ctx context.Context, name string, fn func(io.Reader) error) error {
	file, err := os.Open(filepath.Join(f.dir, name))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	return fn(file)
}
