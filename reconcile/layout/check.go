package layout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// checkTimeout bounds the runs of HAProxy's program for one check.
const checkTimeout = 10 * time.Second

// findRefusal returns a *.declared file that would keep HAProxy from starting, and the reason, or else nil.
// It passes over the files that are settled. Only HAProxy's program can tell for sure, but a container
// has none, so [findTypo] stands in for it.
func findRefusal(ctx context.Context, dir string, line haproxy.Version, files []*ownFile, isSettled map[*ownFile]bool) (*ownFile, string) {
	suspects := slices.DeleteFunc(slices.Clone(files), func(f *ownFile) bool { return !f.isDeclared() || isSettled[f] })
	if len(suspects) == 0 {
		return nil, ""
	}
	for _, f := range suspects {
		if f.err != nil {
			return f, fmt.Sprintf("%v: let pacer's user read it", f.err)
		}
	}
	alerts, isAccepted := runCheck(ctx, dir, line, files)
	if isAccepted {
		return nil, ""
	}
	for _, alert := range alerts {
		switch f := blame(alert, suspects); {
		case f == nil:
		case f.isPrivate():
			// The status needs no password, and an alert may quote a secret.
			return f, "HAProxy refuses " + cmp.Or(placePattern.FindString(alert), "it") + ": run \"haproxy -c\" on it to see why"
		default:
			return f, alert + ": correct the file"
		}
	}
	return findTypo(files, suspects)
}

var (
	alertPattern = regexp.MustCompile(`(?m)^\[ALERT\] +\(\d+\) : (?:config : )?(?:parsing )?(.*?)[. ]*$`)
	placePattern = regexp.MustCompile(`\[([^\[\]]+):([0-9]+)\]`)
)

// blame returns the file that an alert is about, or nil. One that comes after parsing names only the backend.
func blame(alert string, suspects []*ownFile) *ownFile {
	place := placePattern.FindStringSubmatch(alert)
	for _, f := range suspects {
		if place != nil && place[1] == f.name && usesVariable(f.text, place[2]) {
			return nil
		}
		isNamed := func(b declaredBackend) bool { return strings.Contains(alert, "'"+b.name+"'") }
		// An alert about a later file names this one if both define a backend.
		isPlaced := place != nil && (place[1] == f.name || strings.Contains(alert, " at "+f.name+":"))
		if isPlaced || place == nil && slices.ContainsFunc(parseBackends(f.text), isNamed) {
			return f
		}
	}
	return nil
}

// variablePattern matches a variable of the environment, which HAProxy expands between double quotes.
var variablePattern = regexp.MustCompile(`"[^"]*\$[{\w]`)

// usesVariable reports whether a line depends on HAProxy's environment, which pacer does not have.
func usesVariable(text, lineNumber string) bool {
	lines := strings.Split(text, "\n")
	number, _ := strconv.Atoi(lineNumber)
	return number > 0 && number <= len(lines) && variablePattern.MatchString(lines[number-1])
}

// runCheck has "haproxy -c" read the files, in the order of a start. With no program of the right line,
// it returns neither alerts nor acceptance.
func runCheck(ctx context.Context, dir string, line haproxy.Version, files []*ownFile) (alerts []string, isAccepted bool) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	program := findProgram(ctx, line)
	if program == "" {
		return nil, false
	}
	scratch, err := os.MkdirTemp("", "pacer-check")
	if err != nil {
		return nil, false
	}
	defer os.RemoveAll(scratch)

	// Without a section between them, a copy could continue the last one of another file.
	divider := filepath.Join(scratch, ".divider")
	failures := []error{os.WriteFile(divider, []byte("global\n"), forOwner)}
	args := []string{"-c"}
	for _, f := range inOrderOfAStart(files) {
		file := filepath.Join(scratch, f.name)
		if f.isDeclared() {
			args = append(args, "-f", divider)
		} else {
			failures = append(failures, f.err)
		}
		args = append(args, "-f", file)
		// The files lie elsewhere now, and the paths in them are still within the folder.
		text := strings.ReplaceAll(f.text, "default-path config", "default-path current")
		failures = append(failures, os.WriteFile(file, []byte(text), forOwner))
	}
	if errors.Join(failures...) != nil {
		return nil, false
	}
	check := command(ctx, program, args...)
	check.Dir = dir
	output, _ := check.CombinedOutput()
	for _, match := range alertPattern.FindAllStringSubmatch(string(output), -1) {
		alerts = append(alerts, strings.ReplaceAll(match[1], scratch+"/", ""))
	}
	// The frontends are not among the files, and 2 means that there is no listener.
	status := check.ProcessState.ExitCode()
	return alerts, status == 0 || status == 2
}

// inOrderOfAStart returns files as HAProxy comes to their text. The copies are in the file of backends.
func inOrderOfAStart(files []*ownFile) []*ownFile {
	readAs := func(f *ownFile) string {
		if f.isDeclared() {
			return backendsLink
		}
		return f.name
	}
	return slices.SortedStableFunc(slices.Values(files), func(a, b *ownFile) int { return strings.Compare(readAs(a), readAs(b)) })
}

// findProgram returns HAProxy's program, if this machine has one of a line.
func findProgram(ctx context.Context, line haproxy.Version) string {
	for _, program := range []string{"haproxy", "/usr/local/sbin/haproxy", "/usr/sbin/haproxy"} {
		output, _ := command(ctx, program, "-v").Output()
		_, text, _ := strings.Cut(string(output), " version ")
		if version := haproxy.ParseVersion(text); version[0] != 0 && version[0] == line[0] && version[1] == line[1] {
			return program
		}
	}
	return ""
}

// command keeps pacer's passwords from the program.
func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.WaitDelay = []string{"PATH=" + os.Getenv("PATH")}, time.Second
	return cmd
}
