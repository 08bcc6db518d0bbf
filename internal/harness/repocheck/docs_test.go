package repocheck

import (
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]+)[)#]`)
)

func squeezed(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestCodeInTheDocsIsCompiled(t *testing.T) {
	var compiled strings.Builder
	for _, source := range filesEndingIn(t, ".go") {
		compiled.WriteString(squeezed(source))
	}
	for page, text := range filesEndingIn(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(compiled.String(), squeezed(block[1])), "%s: no Go file has\n%s", page, block[1])
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := filesEndingIn(t, ".md")
	for page, text := range pages {
		for _, target := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			_, err := os.Stat(path.Join(root, path.Dir(page), target[1]))
			assert.NoError(t, err, page)
		}
		if path.Dir(page) == "docs" {
			assert.True(t, strings.Contains(pages["README.md"], "("+page+")"), "the README does not list %s", page)
		}
	}
}
