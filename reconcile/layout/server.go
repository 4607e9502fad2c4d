package layout

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/internal/cli"
)

// ServerArguments returns what follows a server's name, both on a server line and in "add server",
// so that a file and a running process cannot disagree.
func ServerArguments(server reconcile.ServerSpec) string {
	var args strings.Builder
	args.Grow(64)
	args.WriteString(server.Addr.String() + " weight " + strconv.Itoa(server.Weight))
	if server.ID != 0 {
		args.WriteString(" id " + strconv.Itoa(server.ID))
	}
	if check := server.Check; check != nil {
		// Marathon believes a single success, so rise is 1.
		fmt.Fprintf(&args, " check inter %d downinter %d rise 1 fall %d",
			check.Interval.Milliseconds(), cli.DownInterval(check.Interval).Milliseconds(), check.Fall)
		if check.Port != 0 {
			fmt.Fprintf(&args, " port %d", check.Port)
		}
		if check.TLS {
			args.WriteString(" check-ssl")
		}
	}
	if server.TLS {
		args.WriteString(" ssl")
	}
	if server.TLS || server.Check != nil && server.Check.TLS {
		args.WriteString(" verify none")
	}
	if server.SlowStart > 0 {
		fmt.Fprintf(&args, " slowstart %d", server.SlowStart.Milliseconds())
	}
	if server.Cookie != "" {
		args.WriteString(" cookie " + server.Cookie)
	}
	return args.String()
}
