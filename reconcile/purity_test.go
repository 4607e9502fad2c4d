package reconcile

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// pureImports are the packages that the pure files may use. Of those with a list, only these names.
var pureImports = map[string][]string{
	"cmp": nil, "crypto/sha1": nil, "encoding/hex": nil, "errors": nil, "hash/crc32": nil, "iter": nil, "maps": nil, "math": nil,
	"net/netip": nil, "net/url": nil, "reflect": nil, "regexp": nil, "slices": nil, "strconv": nil, "strings": nil,
	"context": {"Context"},
	"fmt":     {"Errorf", "Sprint", "Sprintf", "Appendf", "Sscanf"},
	"time":    {"Time", "Duration", "Millisecond", "Second", "Minute", "Hour", "Unix", "UnixMilli", "RFC3339"},

	"github.com/pacer/pacer/reconcile/internal/certs": nil,
	"certs": {"Choice", "Choose", "DefaultKey", "DefaultName", "Early", "Expired", "Expiring", "Folder", "Pair", "Prefix", "Skipped", "Use", "Valid"},
	"github.com/pacer/pacer/reconcile/internal/cli":    nil,
	"github.com/pacer/pacer/reconcile/internal/shares": nil,
	"github.com/pacer/pacer/reconcile/internal/sorted": nil,
	"github.com/pacer/pacer/reconcile/internal/entry":  nil,
	"github.com/pacer/pacer/reconcile/route":           nil,
}

func isLoopFile(name string) bool {
	return strings.HasPrefix(name, "source_") || strings.HasPrefix(name, "worker") || strings.HasPrefix(name, "reconciler")
}

// noImports keeps the type checker to this package, whose own names are all that the test looks up.
type noImports struct{}

func (noImports) Import(string) (*types.Package, error) { return nil, errors.New("not needed") }

func TestThePureFilesUseNoClockIOLockOrNameFromTheLoop(t *testing.T) {
	names, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	positions := token.NewFileSet()
	var files, pure []*ast.File
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(positions, name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		if files = append(files, file); !isLoopFile(name) {
			pure = append(pure, file)
		}
	}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	_, _ = (&types.Config{Importer: noImports{}, Error: func(error) {}}).Check("reconcile", positions, files, info)
	if len(pure) == 0 || len(pure) == len(files) || len(info.Uses) == 0 {
		t.Fatalf("%d of %d files are pure, with %d uses of names", len(pure), len(files), len(info.Uses))
	}

	for _, file := range pure {
		ast.Inspect(file, func(node ast.Node) bool {
			complain := func(what string) { t.Errorf("%s uses %s", positions.Position(node.Pos()), what) }
			switch node := node.(type) {
			case *ast.ImportSpec:
				path, _ := strconv.Unquote(node.Path.Value)
				if _, isPure := pureImports[path]; !isPure || node.Name != nil {
					complain("the package " + path)
				}
			case *ast.SelectorExpr:
				if from, ok := node.X.(*ast.Ident); ok && pureImports[from.Name] != nil && !slices.Contains(pureImports[from.Name], node.Sel.Name) {
					complain(from.Name + "." + node.Sel.Name)
				}
			case *ast.Ident:
				if used := info.Uses[node]; used != nil && isLoopFile(positions.Position(used.Pos()).Filename) {
					complain(node.Name + ", which belongs to the loop")
				}
			case *ast.GoStmt, *ast.ChanType, *ast.SelectStmt:
				complain("a goroutine or a channel")
			}
			return true
		})
	}
}
