package tuner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/statefile"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	stateVersion = 1
	stepEvery    = 250 * time.Millisecond
	// The calibration changes only when someone asks for a new one.
	calibrationEvery = 10 * time.Second
	// A local process can take any name, and the file must not grow with them for ever.
	mostLocalWorkloads = 1000
)

// Record is one workload in a local tuner's state file.
type Record struct {
	Name
	Tuning *v1alpha1.Tuning `json:"tuning"`
}

// Local tunes the workloads of one sidecar, by that sidecar's policies, and keeps its state in a file.
// Give its Observe each of the sidecar's exports.
type Local struct {
	Observer
	sidecar *admin.Client
	path    string

	machine    Machine
	calibrated time.Time
	// Whether the file, and the sidecar, lack the latest state.
	unsaved, unsent bool

	stateMu sync.Mutex
	state   map[Name]*v1alpha1.Tuning
}

// NewLocal resumes from the state file at path, if there is one. With no path, nothing is stored.
func NewLocal(sidecar *admin.Client, path string) (*Local, error) {
	var records []Record
	if err := statefile.Load(path, stateVersion, &records); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the tuner's state: %w; remove the file to tune afresh", err)
	}
	l := &Local{sidecar: sidecar, path: path, state: map[Name]*v1alpha1.Tuning{}, unsent: true}
	for _, record := range records {
		if record.Tuning != nil {
			l.state[record.Name] = record.Tuning
		}
	}
	return l, nil
}

// Tuning is a workload's state, which the caller must not change, or nil if it has none.
func (l *Local) Tuning(namespace, workload string) *v1alpha1.Tuning {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return l.state[Name{namespace, workload}]
}

// Run tunes until ctx ends.
func (l *Local) Run(ctx context.Context) {
	var complaint string
	for {
		if err := l.step(ctx, time.Now()); err == nil {
			complaint = ""
		} else if ctx.Err() == nil && !errors.Is(err, admin.ErrNoSidecar) && err.Error() != complaint {
			complaint = err.Error()
			slog.Warn("the tuner will try again", "error", err)
		}
		// Only a trial's samples come often, and an idle machine should stay idle.
		wait := 4 * stepEvery
		if slices.ContainsFunc(slices.Collect(maps.Values(l.state)), func(t *v1alpha1.Tuning) bool { return t.Trial != nil }) {
			wait = stepEvery
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (l *Local) step(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	if now.Sub(l.calibrated) >= calibrationEvery {
		status, err := l.sidecar.Status(ctx)
		if err != nil {
			return err
		}
		l.machine, l.calibrated = MachineOf(status.Value.NodeCalibration(), string(status.Value.Engine.Auto)), now
	}
	specs, err := l.specs(ctx)
	if err != nil {
		return err
	}
	next := l.decide(now, specs)
	if !equality.Semantic.DeepEqual(next, l.state) {
		l.stateMu.Lock()
		l.state, l.unsaved, l.unsent = next, true, true
		l.stateMu.Unlock()
	}
	return errors.Join(l.send(ctx), l.save())
}

// specs gives each workload's own policy, and the default one under the zero Name.
func (l *Local) specs(ctx context.Context) (map[Name]*v1alpha1.OffloadPolicySpec, error) {
	answer, err := l.sidecar.Policies(ctx)
	if err != nil {
		return nil, err
	}
	var policies struct {
		Default   v1alpha1.OffloadPolicySpec
		Workloads []struct {
			Name
			Policy v1alpha1.OffloadPolicySpec
		}
	}
	if err := json.Unmarshal(answer.JSON, &policies); err != nil {
		return nil, fmt.Errorf("cannot read the sidecar's policies: %w", err)
	}
	specs := map[Name]*v1alpha1.OffloadPolicySpec{{}: &policies.Default}
	for _, entry := range policies.Workloads {
		specs[entry.Name] = &entry.Policy
	}
	return specs, nil
}

func (l *Local) decide(now time.Time, specs map[Name]*v1alpha1.OffloadPolicySpec) map[Name]*v1alpha1.Tuning {
	next := maps.Clone(l.state)
	// What has no decision to remember goes with its workload.
	maps.DeleteFunc(next, func(_ Name, t *v1alpha1.Tuning) bool { return t.InForce() == nil && len(t.Decisions) == 0 })
	for _, name := range l.Names() {
		if len(next) < mostLocalWorkloads {
			next[name] = l.state[name]
		}
	}
	for name, last := range next {
		in := Input{Now: now, Spec: cmp.Or(specs[name], specs[Name{}]), Machine: l.machine}
		in.Profile, _ = l.Profile(name, now)
		in.Samples = l.Samples(name, last)
		var decisions []v1alpha1.Decision
		next[name], decisions = Step(last, in)
		for _, decision := range decisions {
			slog.Info("tuner: "+DescribeDecision(decision), "workload", name)
		}
	}
	return next
}

// Records lists every workload's state, which the caller must not change.
func (l *Local) Records() []Record {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	records := []Record{}
	for name, tuning := range l.state {
		records = append(records, Record{name, tuning})
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.String(), b.String()) })
	return records
}

func (l *Local) save() error {
	if !l.unsaved || l.path == "" {
		return nil
	}
	if err := statefile.Save(l.path, stateVersion, l.Records()); err != nil {
		return fmt.Errorf("cannot store the tuner's state, which a restart would lose: %w", err)
	}
	l.unsaved = false
	return nil
}

func (l *Local) send(ctx context.Context) error {
	if !l.unsent {
		return nil
	}
	all := admin.Tuning{Workloads: []admin.WorkloadTuning{}}
	var problems []error
	for _, record := range l.Records() {
		if record.Tuning.InForce() == nil {
			continue
		}
		if entry, err := admin.NewWorkloadTuning(record.Namespace, record.Workload, record.Tuning); err == nil {
			all.Workloads = append(all.Workloads, entry)
		} else {
			problems = append(problems, fmt.Errorf("cannot read the tuned settings of %s in %s: %w", record.Name, l.path, err))
		}
	}
	refused, err := l.sidecar.SetTuning(ctx, all)
	l.unsent = err != nil
	for _, r := range refused {
		problems = append(problems, fmt.Errorf("the sidecar refused the tuned settings of %s/%s: %s", r.Namespace, r.Workload, r.Error))
	}
	return errors.Join(append(problems, err)...)
}
