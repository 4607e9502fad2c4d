package layout

import (
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/serveropts"
)

// ServerArguments returns what follows a server's name, both on a server line and in "add server",
// so that a file and a running process cannot disagree.
func ServerArguments(server haproxy.ServerSpec) string {
	var args strings.Builder
	args.Grow(64)
	args.WriteString(server.Addr.String())
	serveropts.Each(&server, func(option serveropts.Option) {
		args.WriteByte(' ')
		args.WriteString(option.Keyword)
		if option.Argument != "" {
			args.WriteByte(' ')
			args.WriteString(option.Argument)
		}
	})
	return args.String()
}
