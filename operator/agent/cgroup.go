package agent

import (
	"regexp"
	"slices"
	"strings"
)

// A container's cgroup is named by its ID: bare under the cgroupfs driver, as cri-containerd-ID.scope
// under systemd, and as POD.slice:cri-containerd:ID where the kubelet and the runtime disagree.
var containerCgroup = regexp.MustCompile(`(?:^|[-:])([0-9a-f]{64})(?:\.scope)?$`)

// enclosure is a cgroup that may be a container's.
type enclosure struct{ containerID, path string }

// enclosures lists the containers that the text of /proc/PID/cgroup may put a process in, outermost
// first. There can be several: the node may be a container, and a container may make cgroups of its
// own, with any name. Paths start with ".." when read from inside a cgroup namespace.
func enclosures(procCgroup string) []enclosure {
	var found []enclosure
	names := strings.Split(cgroupPath(procCgroup), "/")
	for at, name := range names {
		if match := containerCgroup.FindStringSubmatch(name); match != nil {
			found = append(found, enclosure{match[1], strings.Join(names[:at+1], "/")})
		}
	}
	return found
}

// cgroupPath picks a hierarchy that the runtime manages. With v1, the unified one may not be.
func cgroupPath(procCgroup string) string {
	for _, controller := range []string{"pids", "memory", ""} {
		for line := range strings.Lines(procCgroup) {
			fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
			if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
				return fields[2]
			}
		}
	}
	return ""
}
