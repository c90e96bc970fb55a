package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

// printable keeps text from a guest or a user from driving the terminal.
func printable(text, allowed string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && !strings.ContainsRune(allowed, r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func printJSON(v any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// listing prints a table, or with --json what the table was made from.
type listing struct{ asJSON bool }

func (l *listing) on(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&l.asJSON, "json", false, "print JSON")
	return cmd
}

func list[T any](l *listing, items []T, header string, row func(T) []any) error {
	if l.asJSON {
		return printJSON(items)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		var cells []string
		for _, cell := range row(item) {
			cells = append(cells, printable(fmt.Sprint(cell), ""))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return humanize.Time(t)
}

var started = time.Now()

func showProgress(message string) {
	elapsed := int(time.Since(started).Seconds())
	fmt.Fprintf(os.Stderr, "[%d:%02d] %s\n", elapsed/60, elapsed%60, printable(message, ""))
}
