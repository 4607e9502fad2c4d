package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
)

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
