package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// AwaitStop waits until a process that was sent SIGSTOP has stopped, with any group that it leads. A
// thread stops only when it is next scheduled, and until then the others keep serving.
func AwaitStop(pid int) error {
	awake := regexp.MustCompile(fmt.Sprintf(`^/proc/%d/.*\) [RSD] |\) [RSD] \d+ %[1]d `, pid))
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		threads, _ := filepath.Glob("/proc/[0-9]*/task/*/stat")
		if !slices.ContainsFunc(threads, func(thread string) bool {
			stat, _ := os.ReadFile(thread)
			return awake.MatchString(thread + string(stat))
		}) {
			return nil
		}
	}
	return fmt.Errorf("process %d does not stop", pid)
}
