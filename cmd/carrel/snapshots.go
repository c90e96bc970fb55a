package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func snapshotCommands() []*cobra.Command {
	var wait time.Duration
	var clock string
	waitMS := func() int { return int(wait.Milliseconds()) }
	pause := sessionCommand("pause ID", "Save a session to disk and end its VM", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		return s.Pause(ctx)
	})
	resume := sessionCommand("resume ID", "Start a paused session where it left off, or boot a stopped one", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		return s.Resume(ctx, proto.Wake{WaitMS: waitMS()})
	})
	var force bool
	reboot := sessionCommand("reboot ID", "Shut a session down, and boot it from its disk", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		if force {
			return s.PowerCycle(ctx, proto.Wake{WaitMS: waitMS()})
		}
		return rebootCleanly(ctx, s, proto.Wake{WaitMS: waitMS()})
	})
	reboot.Flags().BoolVar(&force, "force", false, "cut the power, and lose what the guest has not synced")
	restore := sessionCommand("restore ID SNAPSHOT", "Take a session back to a snapshot", 1, func(ctx context.Context, s *carrel.Session, args []string) error {
		return s.Restore(ctx, proto.Restore{Snapshot: args[0], Clock: clock, WaitMS: waitMS()})
	})
	var count int
	var labels []string
	var granted accessFlags
	var durable bool
	fork := clientCommand("fork ID", "Start copies of a session or a snapshot, and print their ids", 1, 1, func(ctx context.Context, c *carrel.Client, args []string) error {
		added, err := pairs("label", labels)
		if err != nil {
			return err
		}
		access, err := granted.access()
		if err != nil {
			return err
		}
		request := proto.Fork{Count: &count, Labels: added, Clock: clock, WaitMS: waitMS(), Access: access, Durable: optOut(durable)}
		return forkEither(ctx, c, args[0], request)
	})
	granted.on(fork)
	fork.Flags().BoolVar(&durable, "durable", true, durableUsage)
	fork.Flags().IntVarP(&count, "count", "n", 1, "how many")
	fork.Flags().StringArrayVarP(&labels, "label", "l", nil, "KEY=VALUE to add to the copies")
	for _, cmd := range []*cobra.Command{resume, reboot, restore, fork} {
		cmd.Flags().DurationVar(&wait, "wait", 0, "how long to wait for capacity")
	}
	for _, cmd := range []*cobra.Command{restore, fork} {
		cmd.Flags().StringVar(&clock, "clock", proto.ClockHost, "host, or keep for the snapshot's own time")
	}
	return []*cobra.Command{pause, resume, snapshotCommand(), restore, fork, reboot}
}

// rebootCleanly tells the user if the reboot could not be clean.
func rebootCleanly(ctx context.Context, s *carrel.Session, request proto.Wake) error {
	if err := s.Reboot(ctx, request); err != nil {
		return err
	}
	info, err := s.Info(ctx)
	if err == nil && info.Shutdown == proto.ShutdownPowerCut {
		fmt.Fprintln(os.Stderr, "The guest could not be shut down first, so its disk has only what it had synced.")
	}
	return err
}

func forkEither(ctx context.Context, c *carrel.Client, id string, request proto.Fork) error {
	children, err := c.Session(id).Fork(ctx, request)
	if proto.CodeOf(err) == proto.NotFound {
		if _, notSnapshot := c.GetSnapshot(ctx, id); notSnapshot == nil {
			children, err = c.ForkSnapshot(ctx, id, request)
		}
	}
	for _, child := range children {
		fmt.Println(child.ID)
	}
	return err
}

func snapshotCommand() *cobra.Command {
	var name string
	var durable bool
	cmd := sessionCommand("snapshot ID", "Take a snapshot and print its id", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		snapshot, err := s.SnapshotWith(ctx, proto.CreateSnapshot{Name: name, Durable: optOut(durable)})
		if err == nil {
			fmt.Println(snapshot.ID)
		}
		return err
	})
	cmd.Flags().StringVar(&name, "name", "", "a name that stands for the id")
	cmd.Flags().BoolVar(&durable, "durable", true, "with =false, return before it is synced")
	var l listing
	ls := clientCommand("ls [ID]", "List snapshots as a tree, or those of one session", 0, 1, func(ctx context.Context, c *carrel.Client, args []string) error {
		snapshots, err := c.Snapshots(ctx, append(args, "")[0])
		if err != nil {
			return err
		}
		ordered, branches := asTree(snapshots)
		return list(&l, ordered, "ID NAME SESSION IMAGE SIZE STATE CREATED", func(s proto.Snapshot) []any {
			state := "syncing"
			if s.Durable {
				state = "durable"
			}
			if s.Error != nil {
				state = string(s.Error.Code)
			}
			return []any{branches[s.ID] + s.ID, s.Name, s.Session, s.Image, humanize.IBytes(uint64(s.SizeBytes)), state, age(s.CreatedAt)}
		})
	})
	rm := clientCommand("rm SNAPSHOT...", "Delete snapshots", 1, -1, func(ctx context.Context, c *carrel.Client, args []string) error {
		return each(args, func(id string) error { return c.DeleteSnapshot(ctx, id) })
	})
	cmd.AddCommand(l.on(ls), rm)
	return cmd
}

// asTree puts each snapshot after its parent, and gives the lines that lead to it. An only child
// goes straight below its parent, so that a long chain does not march off the screen.
func asTree(snapshots []proto.Snapshot) (ordered []proto.Snapshot, branches map[string]string) {
	ordered, branches = []proto.Snapshot{}, map[string]string{}
	children := map[string][]proto.Snapshot{}
	for _, s := range snapshots {
		branches[s.ID] = ""
	}
	for _, s := range snapshots {
		parent := s.Parent
		if _, listed := branches[parent]; !listed {
			parent = ""
		}
		children[parent] = append(children[parent], s)
	}
	var walk func(s proto.Snapshot, branch, below string)
	walk = func(s proto.Snapshot, branch, below string) {
		ordered, branches[s.ID] = append(ordered, s), branch
		for i, child := range children[s.ID] {
			switch count := len(children[s.ID]); {
			case count == 1:
				walk(child, below+"↳ ", below)
			case i < count-1:
				walk(child, below+"├─", below+"│ ")
			default:
				walk(child, below+"└─", below+"  ")
			}
		}
	}
	for _, root := range children[""] {
		walk(root, "", "")
	}
	return ordered, branches
}
