//! Establishes who is at the other end of a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use memlane_wire::control::Identity;
use memlane_wire::{Code, Fault};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags};
use tokio::sync::{mpsc, oneshot};

use crate::api::{IdentityAnswer, IdentityMode, IdentityQuestion, PodIdentity};
use crate::broker::{Member, PodKey};
use crate::limits::{CONNECTIONS, NAME_BYTES};
use crate::names;

const AGENT_PATIENCE: Duration = Duration::from_secs(5);
/// Questions that an agent may fall behind by before its stream is ended.
const AGENT_BACKLOG: usize = 2 * CONNECTIONS;

/// The process that connected, as the kernel recorded it.
pub struct Caller {
    /// 0 if the process is outside the sidecar's PID namespace.
    pub pid: u32,
    pub uid: u32,
    /// Tells whether `pid` still means that process.
    pidfd: Option<OwnedFd>,
}

impl Caller {
    pub fn of(socket: BorrowedFd) -> io::Result<Self> {
        // SAFETY: the kernel fills in a `ucred` for this option, and any bits are a valid one.
        let credentials: libc::ucred = unsafe { socket_option(socket, libc::SO_PEERCRED) }?;
        // SAFETY: the kernel fills in an `int` for this option.
        let pidfd = match unsafe { socket_option(socket, libc::SO_PEERPIDFD) } {
            // SAFETY: that is a new descriptor, which nothing else owns.
            Ok(raw) => Some(unsafe { OwnedFd::from_raw_fd(raw) }),
            // Before Linux 6.5, which leaves the time between connect and accept uncovered.
            Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => {
                Pid::from_raw(credentials.pid)
                    .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok())
            }
            Err(_) => None,
        };
        Ok(Self {
            pid: credentials.pid.unsigned_abs(),
            uid: credentials.uid,
            pidfd,
        })
    }

    fn is_running(&self) -> bool {
        self.pidfd.as_ref().is_some_and(|pidfd| {
            let mut exited = [PollFd::new(pidfd, PollFlags::IN)];
            rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut exited, Some(&Default::default()))
            }) == Ok(0)
        })
    }
}

/// # Safety
/// `T` is the option's type, and any bits are a valid `T`.
unsafe fn socket_option<T>(socket: BorrowedFd, option: libc::c_int) -> io::Result<T> {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    let mut length = libc::socklen_t::try_from(size_of::<T>()).map_err(io::Error::other)?;
    let (fd, address) = (socket.as_raw_fd(), value.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes.
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, option, address, &raw mut length) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller vouches for any bits.
    Ok(unsafe { value.assume_init() })
}

/// Admits processes by their uid, or by an agent's word.
pub struct Gate {
    mode: IdentityMode,
    uids: BTreeSet<u32>,
    desk: Mutex<Desk>,
}

#[derive(Default)]
struct Desk {
    /// Counts up from the time of starting, so that a late answer to an earlier sidecar fits nothing.
    last_number: u128,
    waiting: BTreeMap<String, (IdentityQuestion, oneshot::Sender<Verdict>)>,
    agents: Vec<mpsc::Sender<IdentityQuestion>>,
}

/// The pod, or why the process may not connect.
pub type Verdict = Result<PodIdentity, String>;

impl Gate {
    pub fn new(mode: IdentityMode, allowed_uids: &[u32]) -> Self {
        let uids = allowed_uids
            .iter()
            .copied()
            .chain([rustix::process::geteuid().as_raw()])
            .collect();
        let last_number = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos();
        Self {
            mode,
            uids,
            desk: Mutex::new(Desk {
                last_number,
                ..Desk::default()
            }),
        }
    }

    pub fn mode(&self) -> IdentityMode {
        self.mode
    }

    /// `workload` is the process's own word, and `version` the protocol agreed with it.
    pub async fn identify(
        &self,
        caller: Caller,
        workload: &str,
        version: u32,
    ) -> Result<Member, Fault> {
        let Caller { pid, uid, .. } = caller;
        if self.mode == IdentityMode::Agent {
            let pod = self.ask_agent(&caller).await?;
            let identity = Identity::new(
                &pod.namespace,
                &pod.workload,
                &pod.pod,
                &pod.service_account,
            );
            let serves = Some(pod.serves.into_iter().flatten().collect());
            return Ok(Member {
                identity,
                pod: PodKey::new(&pod.namespace, &pod.pod_uid),
                pid,
                serves,
                version,
            });
        }
        if !self.uids.contains(&uid) {
            let message = format!(
                "uid {uid} may not use this sidecar; run as its user, or start it with --allow-uid {uid}"
            );
            return Err(Fault::new(Code::PermissionDenied, message));
        }
        let workload = names::tidy(workload);
        let suffix = match pid {
            0 => format!("-{:x}", self.desk().next_number()),
            _ => format!("-{pid}"),
        };
        let pod = format!("{workload:.0$}{suffix}", NAME_BYTES - suffix.len());
        let identity = Identity::new("default", &workload, &pod, "");
        Ok(Member {
            identity,
            pod: PodKey::new("default", &pod),
            pid,
            serves: None,
            version,
        })
    }

    /// The questions that are open now, and each one to come.
    pub fn watch(&self) -> mpsc::Receiver<IdentityQuestion> {
        let (agent, questions) = mpsc::channel(AGENT_BACKLOG);
        let mut desk = self.desk();
        for (question, _) in desk.waiting.values() {
            let _ = agent.try_send(question.clone());
        }
        desk.agents.retain(|agent| !agent.is_closed());
        desk.agents.push(agent);
        questions
    }

    pub fn has_agent(&self) -> bool {
        self.desk().agents.iter().any(|agent| !agent.is_closed())
    }

    /// Whether the question was still open.
    pub fn answer(&self, id: &str, verdict: Verdict) -> bool {
        self.desk()
            .waiting
            .remove(id)
            .is_some_and(|(_, asker)| asker.send(verdict).is_ok())
    }

    async fn ask_agent(&self, caller: &Caller) -> Result<PodIdentity, Fault> {
        let unavailable = |message: &str| Fault::new(Code::Unavailable, message);
        if caller.pid == 0 {
            return Err(unavailable(
                "the sidecar cannot see this process; run the sidecar with hostPID",
            ));
        }
        let (asker, verdict) = oneshot::channel();
        let id = {
            let mut desk = self.desk();
            let id = format!("{:x}", desk.next_number());
            let question = IdentityQuestion {
                id: id.clone(),
                pid: caller.pid,
                uid: caller.uid,
            };
            desk.agents
                .retain(|agent| agent.try_send(question.clone()).is_ok());
            desk.waiting.insert(id.clone(), (question, asker));
            id
        };
        let verdict = tokio::time::timeout(AGENT_PATIENCE, verdict).await;
        self.desk().waiting.remove(&id);
        match verdict {
            // Once a process has ended, the agent may have looked at another with its pid.
            Ok(Ok(Ok(pod))) if caller.is_running() => Ok(pod),
            Ok(Ok(Ok(_))) => Err(Fault::new(
                Code::PermissionDenied,
                "the process that connected has ended; connect again",
            )),
            Ok(Ok(Err(refusal))) => Err(Fault::new(Code::PermissionDenied, refusal)),
            _ => Err(unavailable(
                "the node's agent did not say who this process is; check that the agent is running",
            )),
        }
    }

    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Desk {
    fn next_number(&mut self) -> u128 {
        self.last_number += 1;
        self.last_number
    }
}

impl IdentityAnswer {
    /// Fails if the answer itself is malformed.
    pub fn into_verdict(self) -> Result<Verdict, String> {
        match (self.identity, self.refusal) {
            (None, Some(refusal)) => Ok(Err(refusal.chars().take(2000).collect())),
            (Some(pod), None) => {
                let own = [
                    &pod.namespace,
                    &pod.pod,
                    &pod.pod_uid,
                    &pod.workload,
                    &pod.service_account,
                ];
                own.into_iter()
                    .chain(pod.serves.iter().flatten())
                    .try_for_each(|name| names::check(name))?;
                Ok(Ok(pod))
            }
            _ => Err("give either `identity` or `refusal`".to_owned()),
        }
    }
}
