package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// eachFile visits the project's files that have an extension.
func eachFile(t *testing.T, extension string, visit func(path, text string)) {
	t.Helper()
	err := filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) != extension || strings.HasPrefix(path, "../../dist/") {
			return err
		}
		text, err := os.ReadFile(path)
		visit(path, string(text))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheRunbookHasEveryProblemCode(t *testing.T) {
	runbook, err := os.ReadFile("../../docs/runbook.md")
	if err != nil {
		t.Fatal(err)
	}
	declaration, found := regexp.MustCompile(`[ .]Code += "([a-z-]+)"`), 0
	eachFile(t, ".go", func(path, text string) {
		for _, match := range declaration.FindAllStringSubmatch(text, -1) {
			if found++; !strings.Contains(string(runbook), "`"+match[1]+"`") {
				t.Errorf("%s declares %s, which docs/runbook.md lacks", path, match[1])
			}
		}
	})
	if found == 0 {
		t.Error("no code is declared anywhere, so this test has lost track of them")
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`\(.*\)|[^\w -]`)
	eachFile(t, ".md", func(path, text string) {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			page, err := os.ReadFile(target)
			found := err == nil && match[2] == ""
			for _, title := range heading.FindAllStringSubmatch(string(page), -1) {
				found = found || strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(title[1], "")), " ", "-") == match[2]
			}
			if !found {
				t.Errorf("%s has a broken link: %s", path, match[0])
			}
		}
	})
}
