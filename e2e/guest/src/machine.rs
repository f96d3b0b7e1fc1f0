//! The guest's hugepage pools and cgroups, and the processes that run in them.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::peers::{Answer, PATIENCE};

const SOCKET: &str = "/tmp/memlane.sock";
const ADMIN_SOCKET: &str = "/tmp/admin.sock";
const POLICY: &str = "/tmp/policy.yaml";

/// Sets how many 2 MiB pages each NUMA node has.
pub fn reserve_hugepages(pages: [usize; 5]) {
    for (node, pages) in pages.into_iter().enumerate() {
        let file =
            format!("/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages");
        fs::write(&file, pages.to_string()).unwrap();
        assert_eq!(
            fs::read_to_string(&file).unwrap().trim(),
            pages.to_string(),
            "{file}"
        );
    }
}

/// Which hugetlb limits a container runtime sets.
#[derive(Clone, Copy, Debug)]
pub enum Runtime {
    /// Older ones limit faults alone, so `mmap` succeeds and the first access gets SIGBUS.
    LimitsFaults,
    LimitsReservationsToo,
}

/// A cgroup, standing for a container.
pub struct Group(PathBuf);

impl Group {
    pub fn unlimited() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let path = PathBuf::from(format!("/sys/fs/cgroup/{}", MADE.fetch_add(1, Relaxed)));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn with_hugetlb_limit(bytes: usize, runtime: Runtime) -> Self {
        let group = Self::unlimited();
        group.set("hugetlb.2MB.max", &bytes.to_string());
        if matches!(runtime, Runtime::LimitsReservationsToo) {
            group.set("hugetlb.2MB.rsvd.max", &bytes.to_string());
        }
        group
    }

    pub fn set(&self, file: &str, value: &str) {
        fs::write(self.0.join(file), value).unwrap();
    }

    /// The hugepage bytes that the group is charged for.
    pub fn hugetlb_charge(&self) -> usize {
        fs::read_to_string(self.0.join("hugetlb.2MB.current"))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    /// A command line that runs in this group, on the listed CPUs.
    fn command(&self, cpus: &str, line: &str) -> Command {
        let script = format!(
            "echo 0 >{}/cgroup.procs && exec taskset -c {cpus} {line}",
            self.0.display()
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", &script])
            .env("MEMLANE_SOCKET", SOCKET)
            .stdin(Stdio::null());
        command
    }

    /// Runs a program to its end, which `timeout` makes sure of.
    pub fn run(&self, line: &str) -> Output {
        self.command("0,1", &format!("timeout {} {line}", PATIENCE.as_secs()))
            .output()
            .unwrap()
    }

    /// Starts a sidecar with a default policy, and waits until it answers.
    pub fn sidecar(&self, flags: &str, policy: &str) -> Sidecar {
        fs::write(POLICY, policy).unwrap();
        let line = format!(
            "memlane-sidecar --memory 1Gi --calibration off --log error --policy {POLICY} {flags}"
        );
        let mut process = Process(
            self.command("0,1", &line)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let deadline = Instant::now() + PATIENCE;
        while UnixStream::connect(ADMIN_SOCKET).is_err() {
            process.assert_alive();
            assert!(Instant::now() < deadline, "the sidecar did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        Sidecar(process)
    }

    pub fn server(&self, cpu: u32) -> Process {
        Process(
            self.command(&cpu.to_string(), "memlane-guest server")
                .spawn()
                .unwrap(),
        )
    }

    /// Makes one call from a new client, which must end by itself and not by a signal.
    pub fn call(&self, cpu: u32, bytes: usize) -> Result<Answer, String> {
        self.call_within(PATIENCE, cpu, bytes)
    }

    pub fn call_within(&self, timeout: Duration, cpu: u32, bytes: usize) -> Result<Answer, String> {
        let output = self
            .command(
                &cpu.to_string(),
                &format!("memlane-guest client {bytes} {}", timeout.as_secs()),
            )
            .output()
            .unwrap();
        assert!(output.status.success(), "the client failed: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

/// Killed when dropped.
pub struct Process(Child);

impl Process {
    pub fn assert_alive(&mut self) {
        assert_eq!(self.0.try_wait().unwrap(), None, "a process ended early");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Sidecar(Process);

impl Sidecar {
    pub fn status(&mut self) -> Value {
        self.0.assert_alive();
        let (mut admin, mut response) = (UnixStream::connect(ADMIN_SOCKET).unwrap(), String::new());
        admin.set_read_timeout(Some(PATIENCE)).unwrap();
        admin.write_all(b"GET /v1/status HTTP/1.0\r\n\r\n").unwrap();
        admin.read_to_string(&mut response).unwrap();
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}
