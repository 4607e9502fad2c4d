package layout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/wake"
)

// Each save is a folder of its own, named by its time. One link says which is the latest, so a reader, or a
// crash, finds either all of the old state or all of the new. A save that anything has opened never changes.
const (
	// savesDir is named after the file of backends, since that knows no path but its own.
	savesDir   = backendsLink + ".d"
	latestLink = savesDir + "/latest"
	// oldSavePrefix begins the names of the saves of earlier releases.
	oldSavePrefix = "." + stateDir + "-"
)

// An HAProxy that is starting may still need the maps of a save that has been replaced. So that stays for
// keepSaves, unless there are more than maxSaves.
const (
	keepSaves = time.Minute
	maxSaves  = 256
)

// lockPatience is far more than another pacer needs for a save.
const lockPatience = 5 * time.Second

var errLocked = errors.New("another process keeps the folder locked")

// lock keeps other writers out of the folder until the result is closed.
func lock(ctx context.Context, dir string) (io.Closer, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	for {
		err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case err == nil:
			return folder, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return nil, errors.Join(fmt.Errorf("locking %s: %w", dir, err), folder.Close())
		case !wake.Sleep(ctx, 2*time.Millisecond):
			return nil, errors.Join(errLocked, folder.Close())
		}
	}
}

// latestSave returns the name of the save that HAProxy would start from, or "" if that is not one of savesDir.
func latestSave(dir string) string {
	if target, _ := os.Readlink(filepath.Join(dir, stateDir)); target != path.Join(latestLink, stateDir) {
		return ""
	}
	name, _ := os.Readlink(filepath.Join(dir, latestLink))
	return name
}

var errNoLink = errors.New(`is a folder, and should be a symbolic link: copy the folder again with "cp -a"`)

// link makes or moves a symbolic link in one step. It needs the lock.
func link(target, name string) error {
	next := filepath.Join(filepath.Dir(name), ".pacer-link")
	_ = os.Remove(next) // A crash may have left it.
	if err := os.Symlink(target, next); err != nil {
		return err
	}
	err := os.Rename(next, name)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s %w", name, errNoLink)
	}
	return err
}

func savePath(dir, save, file string) string {
	return filepath.Join(dir, savesDir, save, stateDir, file)
}

// listSaves returns their names, oldest first.
func listSaves(dir string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(dir, savesDir))
	for _, entry := range entries {
		if _, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil {
			names = append(names, entry.Name())
		}
	}
	return names
}

// sweep removes the saves that were replaced before some time, and the certificates and authorities that only those list.
// It spares some saves and certificates without a look at them. What it cannot remove, the next sweep tries again.
func sweep(dir string, before time.Time, spared []string) {
	latest, names := latestSave(dir), listSaves(dir)
	if latest == "" {
		return
	}
	isSpared := map[string]bool{}
	for _, name := range spared {
		isSpared[name] = true
	}
	var kept []string
	for i, name := range slices.Backward(names) {
		replacedAt, _ := strconv.ParseInt(names[min(i+1, len(names)-1)], 10, 64)
		if name == latest || replacedAt >= before.UnixNano() && len(kept) < maxSaves {
			kept = append(kept, name)
		} else if !isSpared[name] {
			_ = os.RemoveAll(filepath.Join(dir, savesDir, name))
		}
	}

	unused := map[string]bool{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		isCopy := strings.HasPrefix(name, certs.Prefix) || strings.HasPrefix(name, certs.AuthorityPrefix)
		if strings.HasPrefix(name, oldSavePrefix) || isCopy && !isSpared[name] {
			unused[name] = true
		}
	}
	for i := 0; i < len(kept) && len(unused) > 0; i++ {
		list, err := os.ReadFile(savePath(dir, kept[i], path.Base(CertificateList)))
		if err != nil && kept[i] == latest {
			return
		}
		authorities, _ := os.ReadFile(savePath(dir, kept[i], authoritiesFile))
		for _, certificate := range haproxy.ParseList(string(list) + string(authorities)) {
			delete(unused, certificate.Name)
		}
	}
	for name := range unused {
		_ = os.RemoveAll(filepath.Join(dir, name))
	}
}
