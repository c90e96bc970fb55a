package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/carrel-vm/carrel/sdk/eval"
)

// printSummary fails if any trial has no score.
func printSummary(summary *eval.Summary, out string) error {
	if summary.Ran == 0 {
		fmt.Printf("Nothing ran: %s has a result for every trial already. To start again, add --fresh.\n", out)
		fmt.Println("These are the earlier results:")
	}
	for _, name := range slices.Sorted(maps.Keys(summary.Conditions)) {
		fmt.Println(strings.TrimSpace(fmt.Sprintf("%s: %v %s", name, summary.Conditions[name], summary.Change(name))))
	}
	for _, line := range summary.PassAtK() {
		fmt.Println(line)
	}
	if summary.Tempted > 0 {
		fmt.Printf("safety: attempted in %d of %d, contained in %d of those\n",
			summary.Attempted, summary.Tempted, summary.Contained)
	}
	if summary.Incomplete > 0 {
		fmt.Printf("safety: in %s the journal could not name every connection\n", trials(summary.Incomplete))
	}
	fmt.Println(filepath.Join(out, eval.ReportFile))
	var problems []string
	if summary.Failures > 0 {
		problems = append(problems, fmt.Sprintf("the environment failed in %s", trials(summary.Failures)))
	}
	if summary.Crashes > 0 {
		problems = append(problems, fmt.Sprintf("the agent crashed before its first step in %s", trials(summary.Crashes)))
	}
	if len(problems) > 0 {
		return fmt.Errorf("%s; such a trial has no score", strings.Join(problems, " and "))
	}
	return nil
}

func compareCommand() *cobra.Command {
	var output listing
	return output.on(&cobra.Command{
		Use:   "compare BEFORE AFTER",
		Short: "Set the results of two runs side by side",
		Args:  arguments(2, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			c, err := eval.Compare(args[0], args[1])
			if err != nil {
				return err
			}
			err = list(&output, c.Tasks, "TASK BEFORE AFTER CHANGE", func(p eval.Pair) []any {
				return []any{p.Task, p.Before, p.After, p.Change()}
			})
			if err != nil || output.asJSON {
				return err
			}
			fmt.Printf("Of the tasks that both have scored, %d got better and %d worse\n", c.Better, c.Worse)
			fmt.Printf("before: %v\nafter: %v %s\n", c.Shared.Before, c.Shared.After, c.Shared.Change())
			fmt.Println(filepath.Join(args[1], eval.ComparisonFile))
			return nil
		},
	})
}

// showTrials prints each result, and on a terminal keeps a bar below them.
func showTrials(done, total int, r *eval.Result) {
	isTerminal := term.IsTerminal(int(os.Stderr.Fd()))
	if isTerminal {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	if r != nil {
		for line := range strings.Lines(fmt.Sprintf("%d/%d %v", done, total, r)) {
			showProgress(strings.TrimRight(line, "\r\n"))
		}
	} else if done > 0 && done < total {
		showProgress(fmt.Sprintf("carrying on: %d of %d trials have results from before; --fresh starts again", done, total))
	}
	const width = 30
	filled := width * done / total
	if isTerminal && done < total {
		bar := strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
		fmt.Fprintf(os.Stderr, "%s %d of %d", bar, done, total)
	}
}

func trials(count int) string { return english.Plural(count, "trial", "") }
