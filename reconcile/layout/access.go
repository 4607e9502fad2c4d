package layout

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
)

// access says who owns the files that pacer writes, and who may read them.
type access struct {
	mode fs.FileMode
	// An id of -1 is the writer's own.
	uid, gid int
}

const (
	public   fs.FileMode = 0o644
	forGroup fs.FileMode = 0o640
	forOwner fs.FileMode = 0o600
)

// accessIn returns that of a file with no secret. Root gives what it writes to the folder's owner, or
// a pacer that runs as that user could neither read nor remove it.
func accessIn(dir string) access {
	var folder syscall.Stat_t
	if os.Geteuid() != 0 || syscall.Stat(dir, &folder) != nil || folder.Uid == 0 {
		return access{public, -1, -1}
	}
	return access{public, int(folder.Uid), int(folder.Gid)}
}

// forCopyOf returns an access that lets no more users read than a source does. The source may be nil.
func (a access) forCopyOf(source fs.FileInfo) access {
	if source == nil || source.Mode()&0o004 != 0 {
		return a
	}
	stat, hasGroup := source.Sys().(*syscall.Stat_t)
	canShare := hasGroup && source.Mode()&0o040 != 0
	if canShare && (a.mode == public || a.mode == forGroup && a.gid == int(stat.Gid)) {
		return access{forGroup, a.uid, int(stat.Gid)}
	}
	return a.forSecret()
}

// isInPrivateFolder reports whether a name in dir is a link into a folder that, unlike dir, not everyone may enter.
func isInPrivateFolder(dir, name string) bool {
	dir, _ = filepath.EvalSymlinks(dir)
	file, err := filepath.EvalSymlinks(filepath.Join(dir, name))
	if err != nil {
		return false
	}
	for folder := filepath.Dir(file); folder != "/" && !strings.HasPrefix(dir+"/", folder+"/"); folder = filepath.Dir(folder) {
		if info, err := os.Stat(folder); err == nil && info.Mode()&0o001 == 0 {
			return true
		}
	}
	return false
}

func (a access) forSecret() access { return access{forOwner, a.uid, a.gid} }

var socketLine = regexp.MustCompile(`(?m)^\s*stats socket '(/[^']*)'`)

// accessToSecrets returns that of a map with password hashes. An HAProxy that starts as a third user must be able
// to read it, or one app's label would stop the next start. So it goes to the group of such a user's socket, which
// shows every map anyway. While there is no socket, the last save tells.
func (s *sources) accessToSecrets(dir, file string) access {
	var socket, last syscall.Stat_t
	at := slices.IndexFunc(s.own, func(f *ownFile) bool { return f.name == configFile })
	var line []string
	if at >= 0 {
		line = socketLine.FindStringSubmatch(s.own[at].text)
	}
	if line != nil && syscall.Stat(line[1], &socket) == nil {
		canReadAnyway := socket.Uid == 0 || int(socket.Uid) == os.Geteuid() || int(socket.Uid) == s.access.uid
		if !canReadAnyway {
			return access{forGroup, s.access.uid, int(socket.Gid)}
		}
	} else if syscall.Stat(filepath.Join(dir, stateDir, file), &last) == nil && fs.FileMode(last.Mode).Perm() == forGroup {
		return access{forGroup, s.access.uid, int(last.Gid)}
	}
	if s.access.mode == forGroup { // The operator has chosen that group for HAProxy.
		return s.access
	}
	return s.access.forSecret()
}

// grant gives a file the owner and the mode.
func (a access) grant(file *os.File) error {
	mode := a.mode
	if (a.uid != -1 || a.gid != -1) && file.Chown(a.uid, a.gid) != nil && mode == forGroup {
		mode = forOwner // The writer is not in that group.
	}
	return file.Chmod(mode)
}

// makeDir leaves alone a folder that exists.
func (a access) makeDir(dir string) error {
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	if a.uid != -1 {
		_ = os.Lchown(dir, a.uid, -1) // Root in a container may lack the right.
	}
	return os.Chmod(dir, 0o755)
}

// replace gives a file new content in one step.
func (a access) replace(name string, content []byte) error {
	file, err := renameio.NewPendingFile(name, renameio.WithTempDir(filepath.Dir(name)), renameio.WithPermissions(forOwner))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := file.Write(content); err != nil {
		return err
	}
	if err := a.grant(file.File); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
