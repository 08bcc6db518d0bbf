package main

import (
	"go/ast"
	"go/parser"
	"go/token"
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
	for _, dir := range []string{"migrate", "topology", "shardsql", "shardsql/*", "adapters/postgres", "adapters/mysql", "adapters/redis", "adapters/etcd"} {
		paths, err := filepath.Glob("../../" + dir + "/*.go")
		require.NoError(t, err)
		require.NotEmpty(t, paths, dir)
		for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.FuncDecl:
					names[node.Name.Name] = node.Name.IsExported()
				case *ast.Field:
					for _, name := range node.Names {
						names[name.Name] = name.IsExported()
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

func TestEveryGoNameInTheLibrarysMessagesHasAShellName(t *testing.T) {
	// These have no command or flag, or are said only of calls that shardctl does not make.
	goOnly := []string{"BeginTx", "Client", "Compare", "Fetch", "Key", "Mover", "SetupTokens", "Store", "Teardown", "Tx", "WithKey"}
	texts, names := libraryTexts(t)
	word, notAdvice := regexp.MustCompile(`\b[A-Z][a-z]\w*`), regexp.MustCompile(`SELECT |%w config: `)
	var reworded strings.Builder
	for _, text := range texts {
		if reworded.WriteString(inShell(text)); !strings.Contains(text, " ") || notAdvice.MatchString(text) {
			continue
		}
		for _, name := range word.FindAllString(inShell(text), -1) {
			assert.False(t, names[name] && !slices.Contains(goOnly, name), "%s is not in shellNames: %q", name, text)
		}
	}
	for name, shell := range shellNames {
		assert.True(t, strings.Contains(reworded.String(), shell), "no message mentions %s", name)
	}
}

func TestAdviceNamesOnlyCommandsAndFlagsThatExist(t *testing.T) {
	var known []string
	for _, cmd := range new(app).commands().Commands() {
		known = append(known, "shardctl "+cmd.Name())
		known = append(known, regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.Flags().FlagUsages()+cmd.InheritedFlags().FlagUsages(), -1)...)
	}
	var advised strings.Builder
	for _, r := range remedies {
		advised.WriteString(r.next + " ")
	}
	for _, shell := range shellNames {
		advised.WriteString(shell + " ")
	}
	assert.Subset(t, known, regexp.MustCompile(`(shardctl |--)[a-z-]+`).FindAllString(advised.String(), -1))
}

func TestRewordingLeavesAUsersNamesAlone(t *testing.T) {
	assert.Equal(t, "table `Setup` of node \"Init\" has rows without a slot; run shardctl adopt, or give --skip-durability-check",
		inShell("table `Setup` of node \"Init\" has rows without a slot; call Store.Adopt, or set Config.SkipDurabilityCheck"))
}
