package provision

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"memlane.io/memlane/deviceplugin/dsatest"
	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/deviceplugin/sysfs"
)

// rig is a made-up node with dsa0, and the real accel-config.
type rig struct {
	*testing.T
	dsatest.Tree
	*Provisioner
}

func newRig(t *testing.T, shared, dedicated int) rig {
	tools, _ := filepath.Abs("../../.tools/accel-config/usr")
	program := filepath.Join(tools, "bin/accel-config")
	if _, err := os.Stat(program); err != nil {
		dsatest.CannotRun(t, "accel-config is not unpacked; `make test-go` does that")
	}
	tree := dsatest.New(t, t.TempDir())
	tree.AddDevice("dsa0", 0)
	t.Setenv("LD_PRELOAD", tree.BuildDriver())
	t.Setenv("LD_LIBRARY_PATH", filepath.Join(tools, "lib/x86_64-linux-gnu"))
	settings := Settings{Shared: shared, Dedicated: dedicated, BlockOnFault: true, MaxTransfer: 2 << 30, AccelConfig: program}
	return rig{t, tree, New(settings, tree.Sysfs())}
}

func (r rig) run() []report.Problem {
	devices, err := sysfs.Devices(r.Sysfs())
	if err != nil {
		r.Fatal(err)
	}
	return r.Reconcile(r.Context(), devices)
}

func (r rig) succeed() {
	r.Helper()
	if problems := r.run(); len(problems) > 0 {
		r.Fatalf("provisioning failed: %+v", problems)
	}
}

// fail expects one problem, whose code, reason and remedy hold each of the fragments.
func (r rig) fail(fragments ...string) {
	r.Helper()
	problems := r.run()
	if len(problems) != 1 {
		r.Fatalf("expected one problem, got %+v", problems)
	}
	for _, fragment := range fragments {
		if p := problems[0]; !strings.Contains(p.Code+p.Reason+p.Remedy, fragment) {
			r.Errorf("%+v does not mention %q", p, fragment)
		}
	}
}

func (r rig) expect(object, attributes string) {
	r.Helper()
	for attribute := range strings.FieldsSeq(attributes) {
		name, want, _ := strings.Cut(attribute, "=")
		if got := r.Get(object, name); got != want {
			r.Errorf("%s of %s is %q, want %q", name, object, got, want)
		}
	}
}

func TestEveryDSADeviceGetsQueuesThatShareItsEntries(t *testing.T) {
	r := newRig(t, 2, 1)
	r.AddDevice("iax1", 0)
	r.AddDevice("dsa12", 1)
	r.Set("dsa12", "max_work_queues_size=64 max_transfer_size=4194304")
	r.succeed()
	r.expect("wq0.1", "state=enabled mode=shared size=42 threshold=42 type=user name=memlane driver_name=user "+
		"group_id=0 block_on_fault=1 max_transfer_size=2147483648")
	r.expect("wq0.2", "state=enabled mode=dedicated size=42 threshold=0")
	r.expect("wq0.3", "state=disabled size=0")
	r.expect("engine0.3", "group_id=0")
	r.expect("wq12.0", "state=enabled size=21 max_transfer_size=4194304")
	r.expect("iax1", "state=disabled")
}

func TestOnlyTheNamedDevicesAreProvisioned(t *testing.T) {
	r := newRig(t, 1, 0)
	r.AddDevice("dsa2", 0)
	r.settings.Devices = []string{"dsa2"}
	r.succeed()
	r.expect("dsa0", "state=disabled")
	r.expect("wq2.0", "state=enabled size=128")
}

func TestAProvisionedDeviceIsNotTouchedAgainUntilAResetClearsIt(t *testing.T) {
	r := newRig(t, 1, 0)
	r.succeed()
	program := r.tool.program
	r.tool.program = "false"
	r.succeed()

	r.tool.program = program
	r.Set("dsa0", "state=disabled")
	r.Set("wq0.0", "state=disabled size=0 threshold=0 type=none name=")
	r.succeed()
	r.expect("wq0.0", "state=enabled")
}

func TestADeviceInUseIsNeverTouched(t *testing.T) {
	for name, occupy := range map[string]func(rig){
		"an enabled queue that nothing has opened": func(r rig) { r.Enable("wq0.5", "dedicated") },
		"clients":                  func(r rig) { r.Set("dsa0", "state=enabled clients=1") },
		"a halt":                   func(r rig) { r.Set("dsa0", "state=halted") },
		"clients that are unknown": func(r rig) { r.Remove("dsa0", "clients") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 0)
			occupy(r)
			state := r.Get("dsa0", "state")
			r.fail("in-use", "drain the node")
			r.expect("dsa0", "state="+state)
			r.expect("wq0.0", "size=0 type=none")
		})
	}
}

func TestSizesThatAnEarlierConfigurationLeftAreFreedFirst(t *testing.T) {
	r := newRig(t, 1, 0)
	r.Set("wq0.7", "size=64")
	r.succeed()
	r.expect("wq0.0", "state=enabled size=128")
}

func TestWhatCannotWorkIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	for attributes, fragments := range map[string][]string{
		"pasid_enabled=0":        {"no-pasid", "intel_iommu=on,sm_on"},
		"max_work_queues_size=2": {"room for 2 queues, and 3 were asked for"},
		"configurable=0":         {"fixed configuration"},
	} {
		t.Run(attributes, func(t *testing.T) {
			r := newRig(t, 3, 0)
			r.Set("dsa0", attributes)
			r.fail(fragments...)
			r.expect("engine0.0", "group_id=-1")
		})
	}
}

func TestOnlyAttributesThatTheKernelAndHardwareHaveAreWritten(t *testing.T) {
	r := newRig(t, 1, 1)
	r.Set("dsa0", "gen_cap=0x40915f0106")
	r.Remove("wq0.0", "driver_name", "ats_disable")
	r.Remove("wq0.1", "driver_name", "block_on_fault", "max_transfer_size")
	r.succeed()
	r.expect("wq0.0", "state=enabled block_on_fault=0")
	r.expect("wq0.1", "state=enabled")
}

func TestARefusedQueueIsExplainedAndTriedAgainLater(t *testing.T) {
	r := newRig(t, 1, 0)
	r.Set("dsa0", "no_sva=1")
	r.fail("0x80110000", "shared virtual addressing", "sm_on")

	r.Remove("dsa0", "no_sva")
	r.fail("0x80110000")
	r.failures["dsa0"] = failure{at: time.Now().Add(-retryAfter)}
	r.succeed()
	r.expect("wq0.0", "state=enabled")
}

func TestAnEnabledDeviceWithNoQueueIsStartedAfresh(t *testing.T) {
	r := newRig(t, 1, 0)
	r.Set("dsa0", "state=enabled")
	r.Set("wq0.0", "size=16")
	r.succeed()
	r.expect("wq0.0", "state=enabled size=128")
}

func TestSuccessIsNotBelievedUntilItIsReadBack(t *testing.T) {
	r := newRig(t, 1, 0)
	r.tool.program = "true"
	r.fail("not-applied", `the state of wq0.0 is "disabled"`)
}

func TestAMissingToolIsNamed(t *testing.T) {
	r := newRig(t, 1, 0)
	r.tool.program = "no-accel-config"
	r.fail("no-accel-config", "not found")
}
