package certs

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Folder is what a folder holds at one moment.
type Folder struct {
	Dir     string
	Pairs   []*Pair
	Skipped []Skipped
	// IsMissing is set if there is no such folder.
	IsMissing bool
}

// HowToRead is the remedy for certificates that only root may read.
const HowToRead = "let pacer's user read it or, under systemd, install the drop-in certificates.conf that docs/edge.md describes"

// Skipped is a file, or a subfolder, that gives no [Pair].
type Skipped struct {
	File, Reason string
	// Prefix begins HAProxy's names for what it gave earlier.
	Prefix string
	// IsHarmless is set for what is usual beside certificates, such as an authority's own, a spare key
	// or an empty file.
	IsHarmless bool
}

// Read reads the files of a folder and of its subfolders, one level down.
func Read(dir string, now time.Time) (Folder, error) {
	files, _, err := readAll(dir)
	if err != nil {
		return Folder{}, err
	}
	return pairUp(dir, files, now), nil
}

func readAll(dir string) (files []*file, subfolders []string, err error) {
	paths, subfolders, err := list(dir, "")
	if err != nil {
		return nil, nil, err
	}
	files = readFiles(dir, paths)
	for _, subfolder := range subfolders {
		paths, _, err := list(dir, subfolder)
		files = append(files, readFiles(dir, paths)...)
		if err != nil {
			files = append(files, &file{path: subfolder + "/", err: err})
		}
	}
	return files, subfolders, nil
}

// list returns the paths in one folder of the files to read, and of the subfolders.
func list(dir, subfolder string) (files, subfolders []string, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, subfolder))
	for _, entry := range entries {
		name, isDir := path.Join(subfolder, entry.Name()), entry.IsDir()
		if entry.Type()&os.ModeSymlink != 0 {
			info, err := os.Stat(filepath.Join(dir, name))
			isDir = err == nil && info.IsDir()
		}
		switch {
		case entry.Name()[0] == '.' || name == "lost+found":
		case subfolder != "" && isOwnCopy(entry.Name()): // The configuration folder may be a subfolder.
		case isDir:
			subfolders = append(subfolders, name)
		case slices.Contains(endings, ending(name)):
			files = append(files, name)
		}
	}
	return files, subfolders, err
}

// endings are those of the files to read. The last two are HAProxy's, for one name with two types of key.
var endings = []string{".pem", ".crt", ".cer", ".cert", ".key", ".rsa", ".ecdsa"}

func ending(name string) string { return strings.ToLower(path.Ext(name)) }

func readFiles(dir string, paths []string) (files []*file) {
	for _, name := range paths {
		f := readFile(filepath.Join(dir, name))
		f.path, files = name, append(files, &f)
	}
	return files
}

// Stamp returns a text that changes whenever a file that [Read] might read does, so that keys need
// not be parsed again until then.
func Stamp(dir string) string {
	var stamp strings.Builder
	note := func(subfolder string) []string {
		files, subfolders, err := list(dir, subfolder)
		fmt.Fprintln(&stamp, err)
		for _, name := range files {
			if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
				// Sys has the owner, the inode and the time of its last change, which no tool can set back.
				fmt.Fprint(&stamp, info.Size(), info.Mode(), info.ModTime().UnixNano(), info.Sys())
			}
			fmt.Fprintln(&stamp, name)
		}
		return subfolders
	}
	for _, subfolder := range note("") {
		note(subfolder)
	}
	return stamp.String()
}

// IsStale reports whether a certificate's validity has changed since the folder was read.
func (f Folder) IsStale(now time.Time) bool {
	return slices.ContainsFunc(f.Pairs, func(p *Pair) bool { return p.ValidityAt(now) != p.Validity })
}

// Find returns the pair that a file is part of, or nil. The name is a path within the folder, with
// or without the folder's own in front.
func (f Folder) Find(name string) *Pair {
	for _, p := range f.Pairs {
		for _, file := range p.files {
			if clean := filepath.Clean(name); clean == file || clean == filepath.Join(f.Dir, file) {
				return p
			}
		}
	}
	return nil
}
