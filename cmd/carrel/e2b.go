package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func e2bCommand() *cobra.Command {
	run := func(_ context.Context, c *carrel.Client, _ []string) error {
		url, err := syntax.Quote(strings.TrimSuffix(c.URL, "/")+"/e2b", syntax.LangPOSIX)
		if err != nil {
			return fmt.Errorf("CARREL_URL: %w", err)
		}
		fmt.Printf("export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%[1]s\nexport E2B_API_KEY=e2b_%x\n", url, c.Token)
		return nil
	}
	return clientCommand("e2b", "Print the variables that point E2B's SDKs at this server, for a shell to eval", 0, 0, run)
}
