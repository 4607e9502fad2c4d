package certs

import (
	"bytes"
	"encoding/pem"
	"regexp"
	"strings"
)

// block is a piece of a file that is, or was meant to be, a PEM block.
type block struct {
	// kind is the type that its first or last line names.
	kind string
	// decoded is nil if it is damaged.
	decoded *pem.Block
}

const beginMark = "-----BEGIN "

var (
	// Copying by hand often misses the first dashes.
	markLine   = regexp.MustCompile(`^-{0,5}(BEGIN|END) ([^-]+)-----$`)
	base64Line = regexp.MustCompile(`^[A-Za-z0-9+/]*=*$`)
)

// splitBlocks finds the blocks of a file. As for HAProxy, a mark counts only on a line of its own, so
// notes and blocks that are commented out are skipped. isCut is set if the file ends within a first line.
func splitBlocks(content []byte) (blocks []block, isCut bool) {
	var open []string // The lines of the block that has begun.
	var kind, previous string
	lines, last := plainLines(content)
	for _, line := range lines {
		mark := markLine.FindStringSubmatch(line)
		switch {
		case mark == nil && open != nil:
			open = append(open, line)
		case mark == nil:
		case mark[1] == "BEGIN":
			if open != nil {
				blocks = append(blocks, block{kind: kind})
			}
			open, kind = []string{beginMark + mark[2] + "-----"}, mark[2]
		case len(open) > 1:
			open = append(open, "-----END "+mark[2]+"-----")
			decoded, _ := pem.Decode([]byte(strings.Join(open, "\n")))
			blocks, open = append(blocks, block{kind, decoded}), nil
		case open == nil && previous != "" && base64Line.MatchString(previous):
			blocks = append(blocks, block{kind: mark[2]}) // It has lost its first line.
		default:
			open = nil // An empty block, or a last line that was pasted twice.
		}
		previous = line
	}
	if open != nil {
		blocks = append(blocks, block{kind: kind})
	}
	return blocks, last != "" && (strings.HasPrefix(beginMark, last) || strings.HasPrefix(last, beginMark))
}

// plainLines returns the lines that are not blank, and the last one again if it has no end.
//
// PEM is printable ASCII, so all else is dropped. That takes care of what saving and joining leave
// anywhere in a file: byte-order marks, the zeros of UTF-16, and the Ctrl-Z of Windows' copy command.
func plainLines(content []byte) (lines []string, last string) {
	text := make([]byte, 0, len(content))
	for _, c := range content {
		if c == '\r' || c == '\n' {
			text = append(text, '\n')
		} else if ' ' <= c && c <= '~' {
			text = append(text, c)
		}
	}
	// Joining a file that lacks its last line break puts two marks on one line.
	text = joinedMarks.ReplaceAll(text, []byte("$1\n$2"))
	for line := range bytes.SplitSeq(text, []byte("\n")) {
		last = string(bytes.TrimSpace(line))
		if last != "" {
			lines = append(lines, last)
		}
	}
	return lines, last
}

var joinedMarks = regexp.MustCompile(`(?m)^( *-----END [^-\n]+-----) *(-----BEGIN )`)
