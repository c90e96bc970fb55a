package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func kindsOf(b *proto.Budget) map[string]*int64 {
	return map[string]*int64{
		"running_seconds": &b.RunningSeconds, "actions": &b.Actions, "network_bytes": &b.NetworkBytes,
		"sessions": &b.Sessions, "memory_mb": &b.MemoryMB, "storage_bytes": &b.StorageBytes,
	}
}

const budgetUsage = "KIND=N, of running_seconds, actions, network_bytes, sessions, memory_mb and storage_bytes; bytes take units, such as 2GiB, and 0 is no bound"

// changeBudget applies KIND=N settings.
func changeBudget(b *proto.Budget, settings []string) error {
	kinds := kindsOf(b)
	for _, setting := range settings {
		kind, text, _ := strings.Cut(setting, "=")
		if kinds[kind] == nil {
			return fmt.Errorf("a budget has no kind %s; it takes %s", proto.Quote(kind), budgetUsage)
		}
		n, err := strconv.ParseUint(text, 10, 53)
		if err != nil && strings.HasSuffix(kind, "_bytes") {
			n, err = humanize.ParseBytes(text)
		}
		*kinds[kind] = int64(n)
		if err != nil {
			return fmt.Errorf("%s must be a whole number, not %s", kind, proto.Quote(text))
		}
	}
	return nil
}

// account is a session or a tenant.
type account interface {
	Usage(context.Context) (proto.Usage, error)
	SetBudget(context.Context, proto.Budget) error
}

func budgetCommand() *cobra.Command {
	var l listing
	var settings []string
	var tenant string
	var reset bool
	cmd := l.on(clientCommand("budget [ID]", "Show or change the usage and budget of a session, or of the tenant", 0, 1, func(ctx context.Context, c *carrel.Client, args []string) (err error) {
		if tenant != "" {
			c = c.In(tenant)
		}
		var of account = c
		if len(args) > 0 && reset {
			return errors.New("--reset is for a tenant; raise a session's budget with --set")
		}
		if len(args) > 0 {
			of = c.Session(args[0])
		} else if reset {
			if err := c.ResetUsage(ctx); err != nil {
				return err
			}
		}
		usage, err := of.Usage(ctx)
		if err != nil {
			return err
		}
		if settings != nil {
			if err := changeBudget(&usage.Budget, settings); err != nil {
				return err
			}
			if err := of.SetBudget(ctx, usage.Budget); err != nil {
				return err
			}
		}
		if l.asJSON {
			return printJSON(usage)
		}
		used, limits := kindsOf(&usage.Used), kindsOf(&usage.Budget)
		return list(&l, slices.Sorted(maps.Keys(used)), "KIND USED BUDGET", func(kind string) []any {
			if *limits[kind] == 0 {
				return []any{kind, *used[kind], "none"}
			}
			return []any{kind, *used[kind], *limits[kind]}
		})
	}))
	cmd.Flags().StringSliceVar(&settings, "set", nil, budgetUsage)
	cmd.Flags().StringVar(&tenant, "tenant", "", "for an operator, the tenant")
	cmd.Flags().BoolVar(&reset, "reset", false, "start the tenant's counts again from zero")
	return cmd
}
