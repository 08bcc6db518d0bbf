// Package repocheck tests the promises that the repository makes as a whole.
package repocheck

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

// filesEndingIn returns the text of files by their path from the root.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	files, repository := map[string]string{}, os.DirFS(root)
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(path.Base(name), "."):
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			data, err := fs.ReadFile(repository, name)
			files[name] = strings.ReplaceAll(string(data), "\r\n", "\n")
			return err
		}
		return nil
	}))
	require.NotEmpty(t, files)
	return files
}

func TestTheRootPackageLinksOnlyItsHashes(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", root).Output()
	require.NoError(t, err)
	linked := slices.DeleteFunc(strings.Fields(string(out)), func(module string) bool { return module == "golang.org/x/sys" })
	assert.ElementsMatch(t, []string{"github.com/cespare/xxhash/v2", "github.com/spaolacci/murmur3"}, linked)
}
