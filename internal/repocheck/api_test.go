package repocheck

import (
	"flag"
	"fmt"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var record = flag.Bool("record", false, "add new declarations to api.txt")

func TestTheExportedAPIIsAsRecorded(t *testing.T) {
	recorded := strings.FieldsFunc(filesEndingIn(t, "api.txt")["api.txt"], func(r rune) bool { return r == '\n' })
	current := exportedAPI(t)
	if *record {
		// Recording only adds, so it cannot hide a break.
		recorded = slices.Compact(slices.Sorted(slices.Values(slices.Concat(recorded, current))))
		require.NoError(t, os.WriteFile(path.Join(root, "api.txt"), []byte(strings.Join(recorded, "\n")+"\n"), 0o644))
	}
	for _, line := range recorded {
		assert.True(t, slices.Contains(current, line), "removed or changed, which breaks users: %s", line)
	}
	for _, line := range current {
		assert.True(t, slices.Contains(recorded, line), "new; to keep it for good, run go test ./internal/repocheck -record: %s", line)
	}
}

var (
	neverImported = regexp.MustCompile(`(^|/)(examples|testdata)/|_test\.go$`)
	internal      = regexp.MustCompile(`(^|/)internal(/|$)`)
)

// frozenPackages parses the public packages, by folder. It reads the source, so
// that it sees the nested modules too. What an adapter imports counts as public,
// since a released adapter may be built with any later root.
func frozenPackages(t *testing.T, positions *token.FileSet) map[string][]*ast.File {
	packages, usedByAdapters := map[string][]*ast.File{}, map[string]bool{}
	for name, source := range filesEndingIn(t, ".go") {
		if neverImported.MatchString(name) {
			continue
		}
		file, err := parser.ParseFile(positions, name, source, 0)
		require.NoError(t, err)
		packages[path.Dir(name)] = append(packages[path.Dir(name)], file)
		if strings.HasPrefix(name, "adapters/") {
			for _, imported := range file.Imports {
				_, dir, _ := strings.Cut(strings.Trim(imported.Path.Value, `"`), "/sharding/")
				usedByAdapters[dir] = true
			}
		}
	}
	maps.DeleteFunc(packages, func(dir string, _ []*ast.File) bool { return internal.MatchString(dir) && !usedByAdapters[dir] })
	return packages
}

func exportedAPI(t *testing.T) []string {
	var lines []string
	positions := token.NewFileSet()
	for dir, files := range frozenPackages(t, positions) {
		p, err := doc.NewFromFiles(positions, files, dir)
		require.NoError(t, err)
		declared := slices.Concat(describeValues(p.Consts), describeValues(p.Vars), describeFuncs(p.Funcs))
		for _, named := range p.Types {
			declared = slices.Concat(declared, describeType(named.Decl.Specs[0].(*ast.TypeSpec)),
				describeValues(named.Consts), describeValues(named.Vars), describeFuncs(named.Funcs), describeFuncs(named.Methods))
		}
		for _, declaration := range declared {
			lines = append(lines, path.Join("sharding", dir)+": "+declaration)
		}
	}
	return lines
}

func describeValues(values []*doc.Value) (lines []string) {
	for _, group := range values {
		var value string
		for i, spec := range group.Decl.Specs {
			spec := spec.(*ast.ValueSpec)
			if len(spec.Values) > 0 && group.Decl.Tok == token.CONST {
				value = " = " + types.ExprString(spec.Values[0])
			}
			for _, name := range spec.Names {
				lines = append(lines, fmt.Sprintf("%s %s%s", group.Decl.Tok, name, strings.ReplaceAll(value, "iota", fmt.Sprint(i))))
			}
		}
	}
	return lines
}

func describeFuncs(funcs []*doc.Func) (lines []string) {
	for _, f := range funcs {
		receiver := ""
		if f.Recv != "" {
			receiver = "(" + f.Recv + ") "
		}
		lines = append(lines, "func "+receiver+f.Name+typeParameters(f.Decl.Type.TypeParams)+strings.TrimPrefix(describeExpr(f.Decl.Type), "func"))
	}
	return lines
}

func describeType(spec *ast.TypeSpec) []string {
	head := "type " + spec.Name.Name + typeParameters(spec.TypeParams)
	structure, ok := spec.Type.(*ast.StructType)
	if !ok {
		// An interface takes one line, since adding a method breaks its implementers.
		return []string{head + " " + describeExpr(spec.Type)}
	}
	lines := []string{head + " struct"}
	for _, field := range structure.Fields.List {
		if field.Names == nil {
			lines = append(lines, fmt.Sprintf("type %s embeds %s", spec.Name, describeExpr(field.Type)))
		}
		for _, name := range field.Names {
			lines = append(lines, fmt.Sprintf("type %s field %s %s", spec.Name, name, describeExpr(field.Type)))
		}
	}
	return lines
}

func typeParameters(list *ast.FieldList) string {
	if list == nil {
		return ""
	}
	var parameters []string
	for _, field := range list.List {
		for _, name := range field.Names {
			parameters = append(parameters, name.Name+" "+describeExpr(field.Type))
		}
	}
	return "[" + strings.Join(parameters, ", ") + "]"
}

// describeExpr leaves out the names of parameters, which may change freely.
func describeExpr(expr ast.Expr) string {
	ast.Inspect(expr, func(node ast.Node) bool {
		if f, ok := node.(*ast.FuncType); ok {
			dropNames(f.Params)
			dropNames(f.Results)
		}
		return true
	})
	return types.ExprString(expr)
}

func dropNames(list *ast.FieldList) {
	if list == nil {
		return
	}
	var unnamed []*ast.Field
	for _, field := range list.List {
		unnamed = append(unnamed, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(len(field.Names), 1))...)
	}
	list.List = unnamed
}
