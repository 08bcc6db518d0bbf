package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// libraryTexts returns the string literals of the packages whose messages shardctl
// prints, and the names of their exported functions and settings.
func libraryTexts(t *testing.T) (texts []string, names map[string]bool) {
	names = map[string]bool{}
	for _, dir := range []string{"migrate", "topology", "shardsql", "adapters/postgres", "adapters/mysql", "adapters/redis", "adapters/etcd",
		"internal/cluster", "internal/route", "internal/sqladmin"} {
		for _, path := range sources("../../" + dir) {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			public := !strings.Contains(path, "/internal/")
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.FuncDecl:
					names[node.Name.Name] = names[node.Name.Name] || public && node.Name.IsExported()
				case *ast.Field:
					for _, name := range node.Names {
						names[name.Name] = names[name.Name] || public && name.IsExported()
					}
				case *ast.BasicLit:
					if text, err := strconv.Unquote(node.Value); err == nil && node.Kind == token.STRING {
						texts = append(texts, text)
					}
				}
			}
		}
	}
	return texts, names
}

func TestTheLibraryNamesGoCallsOnlyThroughRemedies(t *testing.T) {
	// These are said only of calls that shardctl does not make.
	goOnly := []string{"BeginTx", "Client", "Compare", "ExecAll", "Fetch", "Key", "MariaDB", "Mover", "NextID", "OpenDB", "SetupTokens", "Store", "Teardown", "Tx", "WithKey"}
	texts, names := libraryTexts(t)
	require.NotEmpty(t, texts)
	word, exempt := regexp.MustCompile(`\b[A-Z][a-z]\w*`), regexp.MustCompile(`SELECT | IN \(|^-- |^; |%w config: |shardctl`)
	for _, text := range texts {
		if !strings.Contains(text, " ") || exempt.MatchString(text) {
			continue
		}
		for _, name := range word.FindAllString(text, -1) {
			assert.False(t, names[name] && !slices.Contains(goOnly, name), "%q names %s; give it a migrate.Remedy instead", text, name)
		}
	}
}

func TestAdviceNamesOnlyCommandsAndFlagsThatExist(t *testing.T) {
	var known []string
	for _, cmd := range new(app).commands().Commands() {
		known = append(known, "shardctl "+cmd.Name())
		known = append(known, regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.Flags().FlagUsages()+cmd.InheritedFlags().FlagUsages(), -1)...)
	}
	var advised strings.Builder
	for _, r := range adviceByError {
		advised.WriteString(r.next + " ")
	}
	for _, shell := range shellWords("") {
		advised.WriteString(shell + " ")
	}
	assert.Subset(t, known, regexp.MustCompile(`(shardctl |--)[a-z-]+`).FindAllString(advised.String(), -1))
}

// sources lists the code under a folder, but for tests, examples and Go's own wording of remedies.
func sources(dir string) (paths []string) {
	skipped := regexp.MustCompile(`_test\.go$|/remedy\.go$|/(examples|\w+test)/`)
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".go") && !skipped.MatchString(filepath.ToSlash(path)) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}
