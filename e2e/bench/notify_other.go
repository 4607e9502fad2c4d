//go:build !linux

package main

import (
	"errors"
	"os"
)

var errNeedsLinux = errors.New("the benchmark needs Linux")

func newNotifier() (int, error) { return 0, errNeedsLinux }

func watchWrites(int, *os.File) (unwatch func(), err error) { return nil, errNeedsLinux }
