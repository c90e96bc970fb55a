// Command bench measures Carrel through its public API, each figure beside a baseline from the same run.
// Arguments pick sections by name; with none it runs them all.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

var ctx = context.Background()

// must panics, so that the servers and their VMs are cleaned up on the way out.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

type section struct {
	name string
	run  func()
}

var sections = []section{
	{"create", benchCreate},
	{"screenshot", benchScreenshot},
	{"input", benchInput},
	{"cjk", benchCJK},
	{"idle", benchIdle},
	{"density", benchDensity},
	{"snapshot", benchSnapshot},
	{"hop", benchHop},
	{"search", benchSearch},
	{"freed", benchFreed},
	{"chain", benchChain},
	{"fork", benchFork},
	{"network", benchNetwork},
	{"tls", benchTLS},
	{"viewer", benchViewer},
	{"loop", benchLoop},
	{"step", benchStep},
	{"tree", benchTree},
	{"journal", benchJournal},
	{"import", benchImport},
	{"recipe", benchRecipe},
	{"dockerfile", benchDockerfile},
	{"oneshot", benchOneShot},
	{"copy", benchCopy},
	{"eval", benchEval},
	{"training", benchTraining},
	{"stock", benchStock},
	{"release", benchRelease},
	{"gateway", benchGateway},
	{"placement", benchPlacement},
	{"listing", benchListing},
}

func main() {
	var names []string
	for _, section := range sections {
		names = append(names, section.name)
	}
	for _, name := range os.Args[1:] {
		if !slices.Contains(names, name) {
			fmt.Fprintf(os.Stderr, "there is no section %q; the sections are %s\n", name, strings.Join(names, ", "))
			os.Exit(2)
		}
	}
	fmt.Printf("Acceleration: %s. Times are in milliseconds, as median (p95).\n\n", vm.Inspect().Accel)
	fmt.Println("| Measure | Carrel | Baseline | Baseline ÷ Carrel | Target |\n|---|---|---|---|---|")
	for _, section := range sections {
		if len(os.Args) == 1 || slices.Contains(os.Args[1:], section.name) {
			section.run()
		}
	}
}

// ceiling has every operation go through several rules before it is allowed.
const ceiling = `default: deny
rules:
  - {deny: files, paths: [/etc/shadow, "/home/*/.ssh"]}
  - {ask: commands, commands: ["git push*", "* --force *"]}
  - {deny: egress, hosts: ["*.internal.test"]}
  - {deny: [input, clipboard], actors: "agent:intern"}
  - allow: all`

// serve starts a server whose desktop template is ready, under two policies and a budget.
func serve(config string) (server *rig.Server, stop func()) {
	return serveProgram(rig.Path("bin", "carrel"), config)
}

func serveProgram(binary, config string) (server *rig.Server, stop func()) {
	server = must(rig.NewServer(binary, "capacity: {memory_mb: 1000000}\n"+config))
	check(server.Start())
	server.Retry = 0
	check(server.ServerPolicy().Set(ctx, ceiling))
	check(server.TenantPolicy().Set(ctx, ceiling))
	generous := proto.Budget{RunningSeconds: 1e9, Actions: 1e9, NetworkBytes: 1e15, Sessions: 1e6, MemoryMB: 1e9}
	check(server.SetBudget(ctx, generous))
	must(server.BuildImage(ctx, proto.BuildImage{}, func(message string) { fmt.Fprintln(os.Stderr, message) }))
	return server, func() { check(server.Close()) }
}

func sh(s *carrel.Session, command string) string {
	result := must(s.Exec(ctx, proto.Exec{Command: command, TimeoutMS: new(0)}))
	if result.ExitCode != 0 {
		panic(command + ": " + result.Stderr)
	}
	return result.Stdout
}

// samples are milliseconds, or whatever else a row says.
type samples []float64

func (s *samples) time(work func()) {
	began := time.Now()
	work()
	*s = append(*s, float64(time.Since(began).Microseconds())/1000)
}

func (s samples) at(fraction float64) float64 {
	return slices.Sorted(slices.Values(s))[min(len(s)-1, int(fraction*float64(len(s))))]
}

func (s samples) String() string {
	if len(s) == 1 {
		return fmt.Sprintf("%.1f", s[0])
	}
	return fmt.Sprintf("%.1f (%.1f)", s.at(0.5), s.at(0.95))
}

func verdict(met bool) string { return map[bool]string{true: "met", false: "**missed**"}[met] }

// compare prints a row whose target is a least ratio of the medians. A target of 0 is none.
func compare(measure string, ours samples, baseline string, theirs samples, target float64) {
	ratio, goal := theirs.at(0.5)/ours.at(0.5), ""
	if target > 0 {
		goal = fmt.Sprintf("%.3g: %s", target, verdict(ratio >= target))
	}
	decimals := 1
	if target > 0 && target < 1 {
		decimals = 2
	}
	fmt.Printf("| %s | %v | %s: %v | %.*f | %s |\n", measure, ours, baseline, theirs, decimals, ratio, goal)
}

// bound prints a row whose target is a ceiling. A ceiling of 0 is none.
func bound(measure string, ours samples, ceiling float64) {
	goal := ""
	if ceiling > 0 {
		goal = fmt.Sprintf("at most %g: %s", ceiling, verdict(ours.at(0.5) <= ceiling))
	}
	fmt.Printf("| %s | %v | | | %s |\n", measure, ours, goal)
}

// rest lets background work finish, so that one sample does not pay for the one before.
func rest() { time.Sleep(700 * time.Millisecond) }
