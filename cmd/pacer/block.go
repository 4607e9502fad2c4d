package main

import (
	"context"
	"fmt"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile/app"
)

type blockCmd struct {
	Range    string        `arg:"" optional:"" name:"cidr" help:"An address, or a range such as 203.0.113.0/24."`
	Override overrideFlags `embed:"" set:"kind=block"`
}

func (*blockCmd) Help() string {
	return `Every pacer with the same --zk has its HAProxy close new connections from the range, on every port.
A request on a connection that is already open, or that comes through a trusted proxy, gets 403.

Examples:

  pacer block 203.0.113.0/24 --zk zk://zk1,zk2,zk3 --reason "scraper" --for 24h
  pacer block --list --zk zk://zk1,zk2,zk3`
}

func (c *blockCmd) Run(ctx context.Context, term *console.Terminal) error {
	if c.Override.List == (c.Range != "") {
		return console.Usagef("give one address or range to block, or --list")
	}
	if c.Override.List {
		return c.Override.list(ctx, term, app.BlockOverride)
	}
	block, err := c.Override.newOverride(app.BlockOverride, c.Range)
	if err != nil {
		return err
	}
	conn, err := c.Override.Store.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Put(ctx, block); err != nil {
		return err
	}
	_, err = fmt.Fprintf(term.Stdout, "%s is blocked until %s.\n", block.Target, untilText(block))
	return err
}

type unblockCmd struct {
	Range string     `arg:"" name:"cidr" help:"The range, as pacer block --list shows it."`
	Store storeFlags `embed:"" group:"ZooKeeper"`
}

func (*unblockCmd) Help() string {
	return `Examples:

  pacer unblock 203.0.113.0/24 --zk zk://zk1,zk2,zk3`
}

func (c *unblockCmd) Run(ctx context.Context, term *console.Terminal) error {
	return c.Store.lift(ctx, term, app.BlockOverride, c.Range)
}
