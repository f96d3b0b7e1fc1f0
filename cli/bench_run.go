package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
)

// benchRun is one `memlane bench run`. The Python package measures, here or in pods, and draws the reports.
type benchRun struct {
	python benchPython
	place  *place
	pods   podOptions
	// name is that of the results' directory, and of what the run creates in a cluster.
	name            string
	results, output string
	cluster, dryRun bool
}

var benchOutputs = []string{"table", "json", "markdown"}

func newBenchRunCommand() *cobra.Command {
	var r benchRun
	cmd := withOwnFlags("run WORKLOAD|all", "Run whole applications over memlane and its peers, here or in a cluster", func(python benchPython, args []string) error {
		r.python, r.name = python, "run-"+time.Now().UTC().Format("20060102-150405-")+strings.ToLower(rand.Text()[:4])
		return r.run(args)
	})
	cmd.Long = "where to run, and where to keep the results:"
	flags := cmd.Flags()
	flags.StringVar(&r.results, "results", "memlane-results", "the `directory` that gets a folder with run.json and report.html")
	flags.BoolVar(&r.cluster, "cluster", false, "run in two pods on one node of the kubeconfig's cluster")
	flags.StringVarP(&r.output, "output", "o", benchOutputs[0], "")
	flags.BoolVar(&r.dryRun, "dry-run", false, "")
	// The Python package's help has these two.
	flags.Lookup("output").Hidden, flags.Lookup("dry-run").Hidden = true, true
	r.pods.addFlags(cmd)
	r.place = addKubeFlags(cmd)
	return cmd
}

func (r *benchRun) run(args []string) error {
	if !slices.Contains(benchOutputs, r.output) {
		return fmt.Errorf("-o is %q; use one of %s", r.output, list(benchOutputs))
	}
	flags := r.python.cmd.Flags()
	if r.cluster || isKubectlPlugin() {
		return r.inCluster(args)
	}
	// Unlike a command that only looks, this one uses a cluster only when it is told to.
	for _, name := range slices.Concat(podFlags, []string{"kubeconfig", "context", "namespace"}) {
		if flags.Changed(name) {
			return fmt.Errorf("--%s is for a run in a cluster; add --cluster, or leave it out", name)
		}
	}
	if r.dryRun {
		return r.plan(args, r.python.cmd.OutOrStdout())
	}
	if err := r.checkResultsDirectory(); err != nil {
		return err
	}
	var results bytes.Buffer
	runner := r.python.command("run", append([]string{"--output=json"}, args...)...)
	runner.Stdout = &results
	err := supervise(runner)
	// A library may have printed something too.
	for line := range bytes.Lines(results.Bytes()) {
		if isResults(line) {
			return cmp.Or(r.save(line), err)
		}
	}
	return cmp.Or(err, errNoResults)
}

var errNoResults = errors.New("the benchmark ended without results; use a CLI and benchmarks of one release")

func isResults(line []byte) bool { return bytes.HasPrefix(line, []byte(`{"format":`)) }

// plan has the Python package check the arguments, and say what they would run.
func (r *benchRun) plan(args []string, to io.Writer) error {
	planner := r.python.command("run", append([]string{"--dry-run"}, args...)...)
	planner.Stdout = to
	return supervise(planner)
}

func (r *benchRun) inCluster(args []string) error {
	cmd, plan := r.python.cmd, io.Discard
	if r.dryRun {
		plan = cmd.OutOrStdout()
	}
	if err := r.plan(args, plan); err != nil {
		return err
	} else if err := r.pods.resolve(); err != nil {
		return err
	}
	c, err := r.place.connect()
	if err != nil {
		return err
	}
	run := &clusterRun{cluster: c, podOptions: r.pods, name: r.name, progress: cmd.ErrOrStderr()}
	if err := run.check(cmd.Context()); err != nil || r.dryRun {
		return c.explain(err)
	} else if err := r.checkResultsDirectory(); err != nil {
		return err
	}

	// With this, a closed pipe fails a write and does not end the program.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)
	measuring, stop := untilInterrupted(cmd.Context())
	defer stop()
	results, err := run.measure(measuring, args)
	if err = c.explain(err); measuring.Err() != nil {
		err = exitError(128 + int(syscall.SIGINT))
	}

	lasting := context.WithoutCancel(cmd.Context())
	cleaning, stopCleaning := untilInterrupted(lasting)
	defer stopCleaning()
	problems := []error{run.cleanUp(cleaning)}
	if results != nil {
		problems = append(problems, r.save(results), run.store(lasting, results))
	} else if err == nil {
		err = errNoResults
	}
	for _, problem := range problems {
		if status := exitError(0); problem != nil && !errors.As(problem, &status) {
			cmd.PrintErrln("memlane:", problem)
		}
	}
	if err == nil && errors.Join(problems...) != nil {
		return exitError(1)
	}
	return err
}

func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	// Under nohup, a closed terminal must not end the run.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, signals...)
}

// checkResultsDirectory fails before a long run, and not after it. It leaves nothing behind.
func (r *benchRun) checkResultsDirectory() error {
	_, absent := os.Stat(r.results)
	directory := filepath.Join(r.results, r.name)
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return fmt.Errorf("cannot keep the results: %w; give another directory with --results", err)
	}
	if _ = os.Remove(directory); absent != nil {
		_ = os.Remove(r.results)
	}
	return nil
}

// save writes the results and their report, and prints them as -o asks.
func (r *benchRun) save(results []byte) error {
	cmd, directory := r.python.cmd, filepath.Join(r.results, r.name)
	file, page := filepath.Join(directory, "run.json"), filepath.Join(directory, "report.html")
	if err := cmp.Or(os.MkdirAll(directory, 0o755), renameio.WriteFile(file, results, 0o644, renameio.WithTempDir(directory))); err != nil {
		_, _ = cmd.OutOrStdout().Write(results) // It is the last place left for them.
		return fmt.Errorf("cannot save the results, so they are printed as JSON: %w", err)
	}
	err := supervise(r.python.command("report", "--output="+r.output, "--html="+page, "--", file))
	cmd.PrintErrln("Results:", file)
	if err == nil {
		cmd.PrintErrln("Report: ", page)
	}
	return err
}
