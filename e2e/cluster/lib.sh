#!/usr/bin/env bash
# Settings and functions that the cluster's scripts share.
# shellcheck disable=SC2034

SCRIPTS=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
ROOT=$(realpath "$SCRIPTS/../..")
TOOLS=${MEMLANE_CLUSTER_TOOLS:-$ROOT/.tools/cluster}
# Keys, logs and the nodes' disks. Not under /run, /var/lib or /var/log, which the cluster hides.
STATE=${MEMLANE_CLUSTER_STATE:-$ROOT/.tools/cluster-state}
export PATH=$TOOLS/bin:$PATH
PKI=$STATE/pki

# These addresses exist only inside the cluster's network namespaces, which have no uplink.
NODES=(1 2)
NODE_NET=10.200.0
API_IP=$NODE_NET.1
SERVICE_NET=10.96.0
POD_NET=10.244
node_ip() { echo "$NODE_NET.$((10 + $1))"; }

die() {
  echo "cluster: $*" >&2
  exit 1
}

# wait_for SECONDS COMMAND...
wait_for() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for: $*"
    sleep 0.5
  done
}

# supervise NAME COMMAND...: keeps COMMAND running in the background, unless `cluster stop` holds it.
supervise() {
  local name=$1
  shift
  while true; do
    while [[ -e $STATE/held/$name ]]; do sleep 0.2; done
    "$@" >>"$STATE/log/$name.log" 2>&1 &
    echo $! >"$STATE/pid/$name"
    wait $! || true
    rm "$STATE/pid/$name"
    sleep 0.5
  done &
}

# join_child_cgroup NAME: moves the caller into a new cgroup below its own in every hierarchy, so that
# limits on the caller still apply. Prints the new directories.
join_child_cgroup() {
  local self=$BASHPID membership controllers path hierarchy parent
  membership=$(<"/proc/$self/cgroup")
  while IFS=: read -r _ controllers path; do
    hierarchy=${controllers#name=}
    parent=/sys/fs/cgroup/${hierarchy:-unified}${path%/}
    mkdir "$parent/$1"
    echo "$parent/$1"
    # A new cpuset is empty, and accepts no process.
    if [[ $controllers == cpuset ]]; then
      cat "$parent/cpuset.cpus" >"$parent/$1/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/$1/cpuset.mems"
    fi
    echo "$self" >"$parent/$1/cgroup.procs"
  done <<<"$membership"
}

ISOLATE=(unshare --net --mount --pid --cgroup --ipc --uts --propagation private --fork --kill-child)

# init_namespaces NAME: the first step of a pid 1. Afterwards /proc and /sys show only this namespace's
# processes, links and cgroups, and /run, /var/lib and /var/log are its own.
init_namespaces() {
  local outer_pid controllers directory
  [[ $$ == 1 ]] || die "this script runs as pid 1 of new namespaces; use \`cluster up\`"
  # /proc is still the parent namespace's.
  read -r outer_pid _ </proc/self/stat
  hostname "$1"
  mount -t proc proc /proc
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    directory=${controllers#name=}
    directory=/sys/fs/cgroup/${directory:-unified}
    mkdir "$directory"
    case $controllers in
      '') mount -t cgroup2 cgroup2 "$directory" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$directory" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$directory" ;;
    esac
  done </proc/self/cgroup
  mount -t tmpfs -o mode=755 tmpfs /run
  for directory in lib log; do
    mkdir -p "$STATE/$1/$directory"
    mount --bind "$STATE/$1/$directory" "/var/$directory"
  done
  ip link set lo up
  echo "$outer_pid" >"$STATE/pid/$1"
}

# The last step of a pid 1: stay alive and reap orphans.
reap_forever() {
  while true; do
    sleep infinity &
    wait $! || true
  done
}
