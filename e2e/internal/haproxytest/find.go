package haproxytest

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/pacer/pacer/e2e/internal/machine"
)

var errMissing = errors.New("run e2e/setup.sh")

var testedLines = []string{"2.6", "3.0", "3.2", "3.4"}

// Lines returns the release lines to test, oldest first: all four and that of the haproxy on the PATH
// or, if HAPROXY_IMAGE is set, only that image's. [Run] skips a test whose line the machine lacks.
func Lines() []string {
	if line, _ := customLine(); line != "" {
		return []string{line}
	}
	if _, line := installed(); line != "" && !slices.Contains(testedLines, line) {
		return slices.Sorted(slices.Values(append([]string{line}, testedLines...)))
	}
	return slices.Clone(testedLines)
}

// Newest returns the newest line that the machine has.
func Newest() (string, error) {
	for _, line := range slices.Backward(Lines()) {
		if _, err := engineFor(Options{Line: line}); !errors.Is(err, errMissing) {
			return line, err
		}
	}
	return "", fmt.Errorf("there is no HAProxy 2.6 or later: %w", errMissing)
}

// lineOf returns nothing for a banner of an HAProxy before 2.6.
func lineOf(banner string) string {
	if match := regexp.MustCompile(`HAProxy version (2\.[6-9]|[3-9]\.\d+)`).FindStringSubmatch(banner); match != nil {
		return match[1]
	}
	return ""
}

var customLine = sync.OnceValues(func() (string, error) {
	image := os.Getenv("HAPROXY_IMAGE")
	if image == "" {
		return "", nil
	}
	banner, err := runOnce(docker(image), nil, []string{"-v"})
	if err != nil {
		return "", fmt.Errorf("HAPROXY_IMAGE does not run: %w", err)
	}
	if lineOf(banner) == "" {
		return "", fmt.Errorf("HAPROXY_IMAGE is not HAProxy 2.6 or later: it says %q", banner)
	}
	return lineOf(banner), nil
})

// installed finds the machine's own HAProxy, which is often outside a user's PATH.
var installed = sync.OnceValues(func() (program, line string) {
	program, err := machine.Program("haproxy", "/usr/sbin/haproxy", "/usr/local/sbin/haproxy")
	if err != nil {
		return "", ""
	}
	banner, _ := output(program, "-v")
	return program, lineOf(banner)
})

// images lists Docker's. Elsewhere than on Linux they are of no use, as containers do not share its network.
var images = sync.OnceValue(func() []string {
	if os.Getenv("PACER_E2E_DOCKER") == "off" || runtime.GOOS != "linux" {
		return nil
	}
	listing, err := output("docker", "images", "--format", "{{.Repository}}:{{.Tag}}")
	if err != nil {
		return nil
	}
	return strings.Fields(strings.ReplaceAll(listing, "docker.io/library/", "")) // Podman spells the names in full.
})

// Program returns the path of a line's plain program: the unpacked one, or the machine's own.
func Program(line string) (string, error) {
	if unpacked, err := machine.Program(machine.Cache("haproxy", line, "haproxy")); err == nil {
		return unpacked, nil
	}
	if program, own := installed(); own == line {
		return program, nil
	}
	return "", fmt.Errorf("HAProxy %s is missing as a plain program: %w", line, errMissing)
}

// Repository returns where Docker has an image of a line: among those that e2e/setup.sh makes of the
// unpacked programs, or among the official ones. HAPROXY_REPOSITORY names a mirror of those.
func Repository(line string) (string, error) {
	candidates := []string{"haproxy"}
	if mirror := os.Getenv("HAPROXY_REPOSITORY"); mirror != "" {
		candidates[0] = mirror
	}
	if _, err := os.Stat(machine.Cache("haproxy", line)); err == nil {
		candidates = slices.Insert(candidates, 0, "pacer-haproxy")
	}
	for _, repository := range candidates {
		if slices.Contains(images(), repository+":"+line) {
			return repository, nil
		}
	}
	return "", fmt.Errorf("HAProxy %s is missing as an image: %w", line, errMissing)
}

func engineFor(options Options) (engine, error) {
	custom, err := customLine()
	if err != nil {
		return nil, err
	}
	program, errProgram := Program(options.Line)
	repository, errImage := Repository(options.Line)
	switch {
	case options.Plain:
		return plain(program), errProgram
	case custom != "" && custom == options.Line:
		return docker(os.Getenv("HAPROXY_IMAGE")), nil
	case errImage == nil && (options.Docker || errProgram != nil):
		return docker(repository + ":" + options.Line), nil
	case errProgram == nil:
		return plain(program), nil
	}
	return nil, fmt.Errorf("HAProxy %s is missing: %w", options.Line, errMissing)
}
