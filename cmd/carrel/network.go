package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tunnel"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func networkCommands() []*cobra.Command {
	return []*cobra.Command{egressCommand(), secretCommand(), previewCommand(), forwardCommand()}
}

const (
	allowUsage  = "allow HOST[:PORT], *.HOST, a CIDR, preset:NAME, public, or a rule in JSON"
	jsonNesting = 8
)

func parseRules(texts []string) (rules []proto.EgressRule, err error) {
	for _, text := range texts {
		rule := proto.EgressRule{Host: text}
		if strings.HasPrefix(strings.TrimSpace(text), "{") {
			rule = proto.EgressRule{}
			if err := proto.Decode([]byte(text), &rule, jsonNesting); err != nil {
				return nil, fmt.Errorf("--allow %s: %w", proto.Quote(text), err)
			}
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
		r, count := row{kind: e.Op, reason: "not allowed to " + e.Actor}, 1
		if times, ok := e.Args["count"].(float64); ok && e.Op == proto.OpEgress {
			r, count = row{text("kind"), text("host"), cmp.Or(text("reason"), "they came too quickly to be recorded one by one"), text("allow")}, int(times)
			if port, ok := e.Args["port"].(float64); ok {
				r.what += fmt.Sprint(":", port)
			}
			r.what = strings.TrimSpace(text("method") + " " + r.what + text("path"))
		}
		if counts[r] == 0 {
			rows = append(rows, r)
		}
		if counts[r] += count; r.allow != "" {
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

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("a port is a number from 1 to 65535, not %q", text)
	}
	return int(port), nil
}

func previewCommand() *cobra.Command {
	var ttl time.Duration
	cmd := sessionCommand("preview ID PORT", "Print a URL that opens a web app of the session's", 1, func(ctx context.Context, s *carrel.Session, args []string) error {
		port, err := parsePort(args[0])
		if err != nil {
			return err
		}
		link, err := s.Preview(ctx, proto.CreatePreview{Port: port, TTLSeconds: seconds(ttl)})
		if err == nil {
			fmt.Println(link.URL)
		}
		return err
	})
	cmd.Flags().DurationVar(&ttl, "ttl", 8*time.Hour, "how long the URL works")
	return cmd
}

func forwardCommand() *cobra.Command {
	return sessionCommand("forward ID [[ADDRESS:]LOCAL:]PORT", "Forward a local TCP port to one of the session's", 1, func(ctx context.Context, s *carrel.Session, args []string) error {
		local, remote := args[0], args[0]
		if at := strings.LastIndex(local, ":"); at >= 0 {
			local, remote = local[:at], local[at+1:]
		}
		port, err := parsePort(remote)
		if err != nil {
			return err
		}
		if !strings.Contains(local, ":") {
			local = "127.0.0.1:" + local
		}
		return serveLocally(ctx, s, local, func() (*tunnel.Conn, error) { return s.Dial(ctx, port) })
	})
}

// serveLocally prints the address that it listens on, and joins each connection to a tunnel of its own. It runs until the program is ended.
func serveLocally(ctx context.Context, s *carrel.Session, address string, dial func() (*tunnel.Conn, error)) error {
	if _, err := s.Info(ctx); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Println(listener.Addr())
	for {
		conn, err := listener.(*net.TCPListener).AcceptTCP()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			remote, err := dial()
			if err != nil {
				fmt.Fprintln(os.Stderr, "carrel:", printable(err.Error(), ""))
				return
			}
			defer remote.Close()
			_ = tunnel.Join(conn, remote) // The client sees its connection end.
		}()
	}
}
