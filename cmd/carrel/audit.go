package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func eventsCommand() *cobra.Command {
	var after int64
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		events, err := c.Events(ctx, optional(args), after)
		if err != nil {
			return err
		}
		defer events.Close()
		encoder := json.NewEncoder(os.Stdout)
		for {
			event, err := events.Next()
			if err != nil {
				return err
			}
			if err := encoder.Encode(event); err != nil {
				return err
			}
		}
	}
	cmd := clientCommand("events [ID]", "Follow each journal entry as it begins and ends, as JSON Lines", 0, 1, run)
	cmd.Flags().Int64Var(&after, "after", carrel.FromNow, "start after this cursor: 0 for all, or -1 for now")
	return cmd
}

func auditCommand() *cobra.Command {
	return parentCommand("audit", "Export and verify the hash chain that shows whether the journal has been changed",
		clientCommand("export", "Print the hash chain, as JSON Lines", 0, 0, printChain),
		clientCommand("head", "Print the chain's newest hashes, signed, to keep on another machine", 0, 0, printHeads),
		verifyCommand(),
	)
}

func printChain(ctx context.Context, c *carrel.Client, _ []string) error {
	lines, err := c.Audit(ctx)
	if err != nil {
		return err
	}
	defer lines.Close()
	// All of it is printed even if it is at fault, since it is the evidence.
	printed := io.TeeReader(lines, os.Stdout)
	_, err = audit.Verify(printed, audit.Trust{})
	_, copyErr := io.Copy(io.Discard, printed)
	return errors.Join(err, copyErr)
}

func printHeads(ctx context.Context, c *carrel.Client, _ []string) error {
	heads, err := c.AuditHeads(ctx)
	fmt.Print(string(heads))
	return err
}

// openExport opens the file that is named or, with none, the server's journal.
func openExport(ctx context.Context, args []string) (io.ReadCloser, error) {
	if len(args) > 0 {
		return openInput(args[0])
	}
	c, err := carrel.FromEnv()
	if err != nil {
		return nil, err
	}
	return c.Audit(ctx)
}

func verifyCommand() *cobra.Command {
	var trust audit.Trust
	var headsFile string
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Find any edit, gap or cut end, in the server's journal or an export",
		Args:  arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return verifyExport(cmd.Context(), args, trust, headsFile)
		},
	}
	cmd.Flags().StringVar(&trust.Key, "key", "", "the public key that must have signed")
	cmd.Flags().StringVar(&headsFile, "heads", "", "a file of earlier heads, which the chain must pass through")
	return cmd
}

func verifyExport(ctx context.Context, args []string, trust audit.Trust, headsFile string) error {
	if headsFile != "" {
		heads, err := readHeads(headsFile)
		if err != nil {
			return err
		}
		trust.Heads = heads
	}
	export, err := openExport(ctx, args)
	if err != nil {
		return err
	}
	defer export.Close()
	chains, err := audit.Verify(export, trust)
	for _, chain := range chains {
		if chain.Head.Node != "" {
			fmt.Printf("node %s, ", printable(chain.Head.Node, ""))
		}
		fmt.Printf("tenant %s: %d records verify, up to %d; %d have had their contents erased; signed by %s\n",
			printable(chain.Head.Tenant, ""), chain.Records, chain.Head.N, chain.Erased, chain.Head.Key)
		if chain.Gap != nil {
			fmt.Println("  " + describeGap(*chain.Gap))
		}
	}
	return err
}

func describeGap(gap proto.AuditGap) string {
	text := fmt.Sprintf("the node is down: whatever it did after %s is missing", gap.Time.Format(time.RFC3339))
	if gap.Whole {
		text = "the node is down, and stored all its records as it stopped"
	}
	if len(gap.Erased) > 0 {
		text += fmt.Sprintf("; the contents of %d sessions have left the bucket since", len(gap.Erased))
	}
	return text
}

func readHeads(path string) (heads []proto.AuditHead, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	decoder := json.NewDecoder(bytes.NewReader(data))
	// The first line is read even if there is none, so that an empty file is refused.
	for heads == nil || decoder.More() {
		var line proto.AuditLine
		if decoder.Decode(&line) != nil || line.Head == nil {
			return nil, fmt.Errorf("%s must hold what carrel audit head printed", path)
		}
		heads = append(heads, *line.Head)
	}
	return heads, nil
}
