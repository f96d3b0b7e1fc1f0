package deviceplugin

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	quantity "k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"memlane.io/memlane/deviceplugin/dsatest"
	"memlane.io/memlane/deviceplugin/provision"
)

// withShippedValues sets the plugin up as values-dsa.yaml does, with the real accel-config.
func (r *rig) withShippedValues() *rig {
	var values struct {
		NodeGroups map[string]struct {
			DSA struct {
				PodsPerQueue int
				Provision    struct {
					Enabled, BlockOnFault         bool
					SharedQueues, DedicatedQueues int
					MaxTransfer                   quantity.Quantity
				}
			}
		}
	}
	text, err := os.ReadFile("../charts/memlane/values-dsa.yaml")
	r.check(err)
	r.check(yaml.Unmarshal(text, &values))

	tools, _ := filepath.Abs("../.tools/accel-config/usr")
	program := filepath.Join(tools, "bin/accel-config")
	if _, err := os.Stat(program); err != nil {
		dsatest.CannotRun(r, "accel-config is not unpacked; `make test-go` does that")
	}
	r.Setenv("LD_PRELOAD", r.BuildDriver())
	r.Setenv("LD_LIBRARY_PATH", filepath.Join(tools, "lib/x86_64-linux-gnu"))

	dsa := values.NodeGroups["dsa"].DSA
	r.config.PodsPerQueue, r.config.ReservedPerQueue = dsa.PodsPerQueue, dsa.PodsPerQueue/4
	if p := dsa.Provision; p.Enabled {
		r.config.Provision = &provision.Settings{
			Shared: p.SharedQueues, Dedicated: p.DedicatedQueues, BlockOnFault: p.BlockOnFault,
			MaxTransfer: p.MaxTransfer.Value(), AccelConfig: program,
		}
	}
	return r
}

func TestTheShippedValuesShareOneDevicesOneQueueBetweenPodsAndTheSidecar(t *testing.T) {
	r := newRig(t).withShippedValues()
	r.AddDevice("dsa0", 0)
	r.Set("dsa0", "max_work_queues=1")
	r.start().eventually("the queue is on offer", func() bool { return len(r.healthy(shared)) == 8 && len(r.healthy(ipc)) == 24+r.config.Slots })

	for attribute, want := range map[string]string{
		"state": "enabled", "mode": "shared", "size": "128", "block_on_fault": "1", "max_transfer_size": fmt.Sprint(2 << 30),
	} {
		equal(r, attribute, r.Get("wq0.0", attribute), want)
	}
	equal(r, "the queues of slots", r.fill(), strings.Repeat("<wq0.0>", 24)+"<><>")
	equal(r, "dedicated queues", len(r.healthy(dedicated)), 0)
	_, err := os.Stat(filepath.Join(r.config.QueueDir, "dsa/wq0.0"))
	equal(r, "the sidecar's device node", err, nil)
}
