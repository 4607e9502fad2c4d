// Pacer keeps HAProxy in step with Marathon and ZooKeeper, without ever reloading it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
)

type commandLine struct {
	Config    configCmd    `cmd:"" help:"Write the HAProxy configuration that pacer needs."`
	Plan      planCmd      `cmd:"" help:"Show what would change, and change nothing."`
	Reconcile reconcileCmd `cmd:"" help:"Make HAProxy match Marathon, once."`
	Run       runCmd       `cmd:"" help:"Keep HAProxy in step, as a sidecar."`
	Status    statusCmd    `cmd:"" help:"Ask the running pacer whether all is well."`
	Explain   explainCmd   `cmd:"" help:"Say why an app or a URL is served, or is not."`
	Lint      lintCmd      `cmd:"" help:"Check the definition of an app, a pod or a group before it is posted."`
	Doctor    doctorCmd    `cmd:"" help:"Check Marathon, ZooKeeper and HAProxy, and say how to fix what is wrong."`
	Drain     drainCmd     `cmd:"" help:"Stop new requests to a task or an agent, on every load balancer."`
	Undrain   undrainCmd   `cmd:"" help:"End a drain."`
	Label     labelCmd     `cmd:"" help:"Set an app's labels on every load balancer, with no deployment."`
	Block     blockCmd     `cmd:"" help:"Refuse a range of clients on every load balancer and port."`
	Unblock   unblockCmd   `cmd:"" help:"End a block."`
	ZK        zkCmd        `cmd:"" name:"zk" help:"Probe ZooKeeper."`
	Version   versionCmd   `cmd:"" help:"Print pacer's version, as --version does."`

	Log console.LogFlags `embed:"" group:"Logs"`
}

const description = `pacer keeps HAProxy in step with Marathon and ZooKeeper, without ever reloading it.

To begin, "pacer plan --marathon URL" shows what would be served, and changes nothing.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 something needs attention.`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	err := dispatch(ctx, args, stdin, stdout, stderr)
	if status, isStatus := errors.AsType[console.ExitStatus](err); isStatus || err == nil {
		return int(status)
	}
	_, _ = fmt.Fprintln(stderr, "pacer:", console.Printable(console.WithoutPasswords(err.Error())))
	if _, isUsage := errors.AsType[console.UsageError](err); isUsage {
		return int(console.ExitUsage)
	}
	return int(console.ExitFailed)
}

func dispatch(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	if len(args) == 0 {
		return cmp.Or(dispatch(ctx, []string{"--help"}, stdin, stderr, stderr), error(console.ExitUsage))
	}
	args = expandAliases(args)
	var line commandLine
	helped := false
	parser, err := kong.New(&line,
		kong.Name("pacer"), kong.Description(description), kong.DefaultEnvars("PACER"), kong.IgnoreFields(otherCommands(args)...),
		kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 120}),
	)
	if err != nil {
		return err
	}
	command, err := parser.Parse(args)
	switch {
	case helped:
		return nil
	case err != nil && otherCommands(args) != nil:
		return console.Usagef("%w (see \"pacer help %s\")", err, args[0])
	case err != nil:
		return console.Usagef("%w (see \"pacer help\")", err)
	}
	command.BindTo(ctx, (*context.Context)(nil))
	return command.Run(console.NewTerminal(stdin, stdout, stderr, line.Log))
}

// expandAliases rewrites "help COMMAND" and "--version" as what they stand for.
func expandAliases(args []string) []string {
	switch args[0] {
	case "help":
		return append(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "help" }), "--help")
	case "--version":
		return append([]string{"version"}, args[1:]...)
	default:
		return args
	}
}

// otherCommands returns patterns for the commands that args do not begin with, if they begin with
// one. Reading the flags of all is much of what a short run, such as a probe's, would take.
func otherCommands(args []string) []string {
	var others []string
	isNamed := false
	for field := range reflect.TypeFor[commandLine]().Fields() {
		if len(args) > 0 && strings.ToLower(field.Name) == args[0] {
			isNamed = true
		} else if _, isCommand := field.Tag.Lookup("cmd"); isCommand {
			others = append(others, `^commandLine\.`+field.Name+"$")
		}
	}
	if !isNamed {
		return nil
	}
	return others
}

// version is stamped by the Makefile.
var version string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, info.Main.Version)
	}
	return cmp.Or(version, "unknown")
}

type versionCmd struct{}

func (*versionCmd) Help() string { return "Example:\n\n  pacer version" }

func (*versionCmd) Run(term *console.Terminal) error {
	_, err := fmt.Fprintf(term.Stdout, "pacer %s (%s, %s/%s)\n", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
