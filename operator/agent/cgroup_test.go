package agent

import (
	"strings"
	"testing"
)

func TestContainersAreFoundInEveryCgroupLayout(t *testing.T) {
	// @ and % stand for two containers' IDs.
	ids := strings.NewReplacer("@", strings.Repeat("a1", 32), "%", strings.Repeat("b2", 32),
		"UID", "0c5e1f6a-7b1d-4c2e-9f3a-5d6e7f8a9b0c", "U_D", "0c5e1f6a_7b1d_4c2e_9f3a_5d6e7f8a9b0c")
	for _, c := range []struct{ name, cgroup, want string }{
		{"v2 cgroupfs", "0::/kubepods/burstable/podUID/@\n", "@"},
		{"v2 systemd", "0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice/cri-containerd-@.scope\n", "@"},
		{"v1 cgroupfs", "5:cpu,cpuacct:/kubepods/podUID/@\n4:pids:/kubepods/podUID/@\n1:name=systemd:/kubepods/podUID/@\n", "@"},
		{"v1 systemd", "3:memory:/kubepods.slice/kubepods-podU_D.slice/cri-containerd-@.scope\n2:rdma:/\n", "@"},
		{"v1 with an unmanaged unified hierarchy", "0::/system.slice/containerd.service\n4:hugetlb,pids:/kubepods/podUID/@", "@"},
		{"a systemd kubelet with a cgroupfs runtime", "0::/system.slice/containerd.service/kubepods-podU_D.slice:cri-containerd:@\n", "@"},
		{"from a cgroup namespace", "0::/../../../kubepods-podU_D.slice/cri-containerd-@.scope\n", "@"},
		{"a sibling, from a cgroup namespace", "0::/../@\n", "@"},
		{"a container with cgroups of its own", "0::/kubepods/podUID/@/system.slice/app.service\n", "@"},
		{"a container that names a cgroup after another", "0::/kubepods/podUID/@/%\n", "@ %"},
		{"a node that is a container", "4:pids:/docker/%/kubelet/kubepods/podUID/@\n", "% @"},
		{"a host process", "0::/user.slice/user-1000.slice/session-3.scope\n", ""},
		{"the reader's own container", "0::/\n", ""},
		{"a longer name", "0::/@0\n", ""},
		{"nothing", "", ""},
	} {
		var found []string
		for _, enclosure := range enclosures(ids.Replace(c.cgroup)) {
			found = append(found, enclosure.containerID)
		}
		if got := strings.Join(found, " "); got != ids.Replace(c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
