package main

import (
	"strings"
	"testing"
)

func TestAFlagThatCannotWorkIsNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--slots 0":               "--slots must be",
		"--reserved-per-queue 33": "--pods-per-queue, which is 32",
		"--pod-env MODEL":         "not NAME=VALUE",
		"--slot-queues false":     "--name=false",
		"--sysfs tree":            "--sysfs must be an absolute path",
		"--provision":             "needs --dsa",

		"--dsa --provision --max-transfer 2G":        "power of two",
		"--dsa --provision --shared-queues 0":        "at least one queue",
		"--dsa --provision --provision-devices iax1": "a name like dsa0",
	} {
		if _, _, err := parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestDefaultsReserveAQuarterOfEachQueueAndValuesKeepTheirCommas(t *testing.T) {
	config, _, err := parse([]string{"--pods-per-queue=6", "--pod-env", "MEMLANE_DSA_MODEL=portal=refused,batch=refused"})
	if err != nil || config.ReservedPerQueue != 2 || config.PodEnv["MEMLANE_DSA_MODEL"] != "portal=refused,batch=refused" {
		t.Errorf("got %+v, %v", config, err)
	}
}
