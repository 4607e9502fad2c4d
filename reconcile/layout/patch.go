package layout

import (
	"bufio"
	"bytes"
	"errors"
	"iter"
	"maps"
	"os"
	"slices"
)

// savedFile knows where each block lies in a file of a save, so that a change writes only its own blocks.
type savedFile struct {
	slots map[string]slot
	// size counts all bytes, and used those that are not blank.
	size, used int
	// isPrivate is set if it may hold secrets.
	isPrivate bool
}

// slot is the place of a block. Blanks fill what the block leaves of it.
type slot struct{ at, size, used int }

const bufferSize = 64 << 10

// fill writes all blocks into a file that is empty.
func (f *savedFile) fill(file *os.File, keys iter.Seq[string], text func(key string) string) error {
	*f = savedFile{slots: map[string]slot{}}
	out := bufio.NewWriterSize(file, bufferSize)
	for key := range keys {
		if block := text(key); block != "" {
			f.slots[key] = slot{f.size, len(block), len(block)}
			f.size += len(block)
			_, _ = out.WriteString(block) // Flush returns the error.
		}
	}
	f.used = f.size
	return out.Flush()
}

// patch writes some blocks again. One that has outgrown its slot moves to the end.
func (f *savedFile) patch(file *os.File, keys map[string]bool, text func(key string) string) error {
	var failures []error
	write := func(s slot, block string) {
		_, err := file.WriteAt(append([]byte(block), blanks(s.size-len(block))...), int64(s.at))
		failures = append(failures, err)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		s, block := f.slots[key], text(key)
		f.used += len(block) - s.used
		if len(block) > s.size {
			write(s, "")
			s = slot{at: f.size, size: len(block)}
			f.size += len(block)
		}
		write(s, block)
		s.used = len(block)
		f.slots[key] = s
		if block == "" {
			delete(f.slots, key)
		}
	}
	return errors.Join(failures...)
}

// isWorthPatching is false once much of the file is blank, or would change.
func (f *savedFile) isWorthPatching(changes int) bool {
	const fewBytes, fewChanges = 4096, 16
	return f.size-f.used <= fewBytes+f.used/4 && changes <= fewChanges+len(f.slots)/8
}

// blanks returns n bytes of empty lines. They are short, since HAProxy reads a map's line into one buffer.
func blanks(n int) []byte {
	const lineLength = 1024
	text := bytes.Repeat([]byte{' '}, n)
	for end := n; end > 0; end -= lineLength {
		text[end-1] = '\n'
	}
	return text
}
