package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/sdk/eval"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

const defaultResults = "eval-results"

// evalFlags are the flags of eval and of the commands under it.
type evalFlags struct {
	options                eval.Options
	choice                 eval.Choice
	cache                  string
	grader                 string
	image, osworld, python string
	allow                  []string
	confine                bool
	skipLacking            bool
	output                 listing
}

func evalCommand() *cobra.Command {
	f := &evalFlags{options: eval.Options{Progress: showTrials}}
	options := &f.options
	check := &cobra.Command{
		Use:   "check SUITE",
		Short: "Say of each task that it can run, or what it lacks",
		Args:  arguments(1, 1),
		RunE:  f.withSuite(f.printVerdicts),
	}
	cmd := &cobra.Command{
		Use:     "eval SUITE --agent CMD",
		Short:   "Run an agent on tasks in OSWorld's format, and score it",
		Args:    arguments(1, 1),
		PreRunE: func(*cobra.Command, []string) error { return options.Check() },
		RunE:    f.withSuite(f.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Agent, "agent", "", "the command that is the agent, for the shell")
	flags.IntVar(&options.Trials, "trials", 1, "trials of each task, and of each disturbance")
	flags.IntVar(&options.Parallel, "parallel", 2, "trials at once")
	flags.IntVar(&options.MaxSteps, "max-steps", 100, "stop an agent that takes more actions than this")
	flags.DurationVar(&options.Timeout, "timeout", 30*time.Minute, "stop an agent that takes longer than this")
	flags.Uint64Var(&options.Seed, "seed", 0, "decides the disturbances")
	flags.StringSliceVar(&options.Disturb, "disturb", nil,
		"add trials under these: "+strings.Join(eval.Disturbances, ","))
	flags.StringVarP(&options.Out, "out", "o", defaultResults, "the folder of results, from which a run carries on")
	flags.BoolVar(&options.Record, "screenshots", true, "record each trial, for the report's screenshots")
	flags.BoolVar(&f.skipLacking, "skip-lacking", false, "leave out the tasks that cannot run")
	flags.BoolVar(&options.Fresh, "fresh", false, "set the results in --out aside, and start again")
	flags.BoolVar(&f.confine, "confine", true, "on Linux, hide the tasks, the results and your token from the agent")
	flags.StringArrayVar(&options.Hide, "hide", nil, "another file or folder to hide from the agent")
	episodes := &cobra.Command{
		Use:    "episodes SUITE",
		Short:  "Set tasks up and grade them for the Python SDK, over standard input and output",
		Args:   arguments(1, 1),
		Hidden: true,
		RunE:   f.withSuite(f.serveEpisodes),
	}
	for _, command := range []*cobra.Command{cmd, check, episodes} {
		f.addSuiteFlags(command)
	}
	episodes.Flags().AddFlag(flags.Lookup("skip-lacking"))
	cmd.AddCommand(f.output.on(check), compareCommand(), episodes)
	return cmd
}

// addSuiteFlags adds those that say which tasks are meant, and how they are graded.
func (f *evalFlags) addSuiteFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.DurationVar(&f.options.CapacityWait, "capacity-wait", 10*time.Minute, "how long a session waits for room")
	flags.StringVar(&f.cache, "cache", "", "the folder of the tasks' downloads (default SUITE/cache, or OSWorld's)")
	flags.StringVar(&f.image, "image", "", "the image of every task")
	flags.StringArrayVar(&f.allow, "allow", nil, "an egress rule for every task")
	flags.StringVar(&f.osworld, "osworld", "", "a checkout of OSWorld, to set up and grade its own tasks")
	flags.StringVar(&f.python, "python", "python3", "the Python that has OSWorld's libraries")
	flags.StringVar(&f.grader, "grader", "", "the command that grades the tasks whose func is grader, for the shell")
	flags.StringSliceVar(&f.choice.IDs, "task", nil, "only the tasks with these ids, in which * is any text")
	flags.StringSliceVar(&f.choice.Folders, "folder", nil, "only the tasks in these folders of the suite")
	flags.StringSliceVar(&f.choice.LastResults, "last-result", nil,
		"only the tasks that ended so in --last-run: "+strings.Join(eval.LastResults, ","))
	flags.StringVar(&f.choice.LastRun, "last-run", defaultResults, "the folder of results that --last-result reads")
}

// suiteFunc is the body of a command on a suite whose tasks have been checked.
type suiteFunc func(ctx context.Context, client *carrel.Client, suite *eval.Suite, verdicts []eval.Verdict) error

// withSuite loads and checks the suite for a command. It reads the files before it looks for a server.
func (f *evalFlags) withSuite(use suiteFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		suite, err := f.load(args[0])
		if err != nil {
			return err
		}
		client, err := carrel.FromEnv()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		verdicts, err := suite.Check(ctx, client, f.options.CapacityWait, showProgress)
		if err != nil {
			return err
		}
		return use(ctx, client, suite, verdicts)
	}
}

func (f *evalFlags) load(path string) (*eval.Suite, error) {
	cache := f.cache
	if cache == "" && f.osworld != "" {
		cache = filepath.Join(f.osworld, "cache")
	}
	suite, err := eval.Load(path, cache)
	if err != nil {
		return nil, err
	}
	suite.Grader = f.grader
	if f.osworld != "" {
		if err := suite.UseOSWorld(f.osworld, f.python); err != nil {
			return nil, err
		}
	}
	suite.Override(f.image, f.allow)
	return suite, suite.Pick(f.choice)
}

// counts says how many of the tasks each way can run.
func (f *evalFlags) counts(verdicts []eval.Verdict) string {
	alone, byOSWorld := 0, 0
	for _, v := range verdicts {
		if v.RunsAlone {
			alone++
		}
		if v.ByOSWorld && !isLacking(v) {
			byOSWorld++
		}
	}
	text := fmt.Sprintf("Carrel's own graders can run %d of %d", alone, len(verdicts))
	switch {
	case f.osworld != "":
		return text + fmt.Sprintf(", and OSWorld's %d", byOSWorld)
	case alone < len(verdicts):
		return text + "; --osworld DIR hands OSWorld's tasks to its own"
	}
	return text
}

func (f *evalFlags) printVerdicts(_ context.Context, _ *carrel.Client, _ *eval.Suite, verdicts []eval.Verdict) error {
	err := list(&f.output, verdicts, "TASK VERDICT", func(v eval.Verdict) []any {
		return []any{v.Task, verdictText(v)}
	})
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, f.counts(verdicts))
	if slices.ContainsFunc(verdicts, isLacking) {
		return exitCode(1)
	}
	return nil
}

func (f *evalFlags) run(ctx context.Context, client *carrel.Client, suite *eval.Suite, verdicts []eval.Verdict) error {
	if err := f.leaveOutLacking(suite, verdicts); err != nil {
		return err
	}
	f.options.Trusted = !f.confine
	summary, err := suite.Run(ctx, client, f.options)
	if ctx.Err() != nil {
		return errors.New("interrupted; the same command carries on from here, if you leave out --fresh")
	}
	if err != nil {
		return err
	}
	return printSummary(summary, f.options.Out)
}

func (f *evalFlags) serveEpisodes(
	ctx context.Context, client *carrel.Client, suite *eval.Suite, verdicts []eval.Verdict,
) error {
	if err := f.leaveOutLacking(suite, verdicts); err != nil {
		return err
	}
	// If the trainer dies, a write to it must not end this program before it has removed the sessions.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	episodes := suite.Episodes(client, f.options.CapacityWait)
	return errors.Join(episodes.Serve(ctx, os.Stdin, os.Stdout), episodes.Close(ctx))
}

// leaveOutLacking names each task that cannot run. Without --skip-lacking, any is an error.
func (f *evalFlags) leaveOutLacking(suite *eval.Suite, verdicts []eval.Verdict) error {
	lacking := map[string]bool{}
	for _, v := range verdicts {
		lacking[v.Task] = isLacking(v)
		if isLacking(v) {
			fmt.Fprintln(os.Stderr, printable(v.Path+": "+verdictText(v), ""))
		}
	}
	suite.Tasks = slices.DeleteFunc(suite.Tasks, func(t *eval.Task) bool { return lacking[t.ID] })
	leftOut := len(verdicts) - len(suite.Tasks)
	if leftOut > 0 && (!f.skipLacking || len(suite.Tasks) == 0) {
		return fmt.Errorf("%d of %d tasks cannot run; --skip-lacking runs the others", leftOut, len(verdicts))
	}
	return nil
}

func isLacking(v eval.Verdict) bool { return len(v.Lacks) > 0 }

func verdictText(v eval.Verdict) string {
	switch {
	case isLacking(v):
		return "lacks " + strings.Join(v.Lacks, "; ")
	case v.ByOSWorld:
		return "can run, by OSWorld"
	}
	return "can run"
}
