package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tools"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func networkCommands() []*cobra.Command {
	return []*cobra.Command{egressCommand(), secretCommand(), previewCommand(), forwardCommand()}
}

const allowUsage = "allow HOST[:PORT], *.HOST, a CIDR, preset:NAME, public, passthrough:HOST, or a rule in JSON"

func parseRules(texts []string) (rules []proto.EgressRule, err error) {
	for _, text := range texts {
		rule, err := tools.ParseRule(text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func ruleText(rule proto.EgressRule) string {
	data, _ := json.Marshal(rule) // It was JSON a moment ago.
	if data[0] == '"' {
		return rule.Host
	}
	if reflect.DeepEqual(rule, proto.EgressRule{Host: rule.Host, Passthrough: new(true)}) {
		return "passthrough:" + rule.Host
	}
	return string(data)
}

func egressCommand() *cobra.Command {
	var l listing
	var allow, remove []string
	var none bool
	cmd := sessionCommand("egress ID", "Show or change what a session may reach", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		egress, err := s.Egress(ctx)
		if err != nil {
			return err
		}
		if none || len(allow)+len(remove) > 0 {
			if egress.Allow, err = changeRules(egress.Allow, none, remove, allow); err != nil {
				return err
			}
			if err := s.SetEgress(ctx, egress); err != nil {
				return err
			}
			if egress, err = s.Egress(ctx); err != nil {
				return err
			}
		}
		if l.asJSON {
			return printJSON(egress)
		}
		for _, rule := range egress.Allow {
			fmt.Println(printable(ruleText(rule), ""))
		}
		return nil
	})
	cmd.Flags().StringArrayVar(&allow, "allow", nil, allowUsage)
	cmd.Flags().StringArrayVar(&remove, "remove", nil, "remove the rules for this host, as it is listed")
	cmd.Flags().BoolVar(&none, "clear", false, "remove every rule first")
	return l.on(cmd)
}

func changeRules(rules []proto.EgressRule, none bool, remove, allow []string) ([]proto.EgressRule, error) {
	for _, host := range remove {
		before := len(rules)
		if rules = slices.DeleteFunc(rules, func(r proto.EgressRule) bool { return strings.EqualFold(r.Host, host) || ruleText(r) == host }); len(rules) == before {
			return nil, fmt.Errorf("the session has no rule for %q; nothing was changed", host)
		}
	}
	if none {
		rules = nil
	}
	added, err := parseRules(allow)
	for _, rule := range added {
		if !slices.ContainsFunc(rules, func(r proto.EgressRule) bool { return ruleText(r) == ruleText(rule) }) {
			rules = append(rules, rule)
		}
	}
	return rules, err
}

// printDenied sums up a session's denials, and says how to lift them.
func printDenied(id string, entries []proto.Entry) error {
	type row struct{ kind, what, reason, allow string }
	counts, allows := map[row]int{}, map[string]bool{}
	var rows []row
	for _, e := range entries {
		text := func(key string) string { value, _ := e.Args[key].(string); return value }
		r := row{kind: e.Op, what: text("path") + text("command"), reason: cmp.Or(e.Why, "not allowed to "+e.Actor)}
		count := 1
		if times, ok := e.Args["count"].(float64); ok && e.Op == proto.OpEgress {
			r = row{text("kind"), text("host"), cmp.Or(text("reason"), "they came too quickly to be recorded one by one"), text("allow")}
			count = int(times)
			if port, ok := e.Args["port"].(float64); ok {
				r.what += fmt.Sprint(":", port)
			}
			r.what = strings.TrimSpace(text("method") + " " + r.what + text("path"))
		}
		if counts[r] == 0 {
			rows = append(rows, r)
		}
		counts[r] += count
		if r.allow != "" {
			allows[r.allow] = true
		}
	}
	err := list(new(listing), rows, "COUNT KIND WHAT REASON", func(r row) []any { return []any{counts[r], r.kind, r.what, r.reason} })
	if len(allows) > 0 {
		fmt.Println("\nTo allow those that you trust:")
	}
	// The server gives only names and addresses that it has checked.
	for _, rule := range slices.Sorted(maps.Keys(allows)) {
		fmt.Printf("  carrel egress %s --allow %s\n", id, printable(rule, ""))
	}
	return err
}
