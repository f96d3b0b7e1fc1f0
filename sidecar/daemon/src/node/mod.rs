//! Carries out the broker's decisions: everything that involves a descriptor.

mod channels;
mod errands;
mod meters;
mod on_behalf;
mod segments;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memlane_engine::{Calibration, Engine};
use memlane_wire::Fault;
use memlane_wire::control::{ToProcess, ToSidecar};
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};

use self::meters::Meters;
use crate::RELEASE;
use crate::api::{CalibrationSource, ChannelStatus, PoolStatus, WorkloadStatus};
use crate::bridge::Outbound;
use crate::broker::{Broker, Effect, Member, Origin, PodKey, ProcessId, RemoteReplicas, SegmentId};
use crate::connection::{Outbox, register};
use crate::notice::Notice;
use crate::policy::{Policies, Tunings};
use crate::pool::{Pool, Watch, Watcher};
use crate::relay::{self, Relay};
use crate::telemetry::Telemetry;
use crate::tenants::{Meter, Tenant, Tenants};

pub struct Node {
    broker: Broker,
    pool: Arc<Pool>,
    watcher: Watcher,
    watches: BTreeMap<Watch, SegmentId>,
    outboxes: HashMap<ProcessId, Outbox>,
    tenants: Tenants,
    errands: errands::Awaited,
    meters: Meters,
    telemetry: Telemetry,
    engine: Engine,
    calibration: (Calibration, CalibrationSource),
    relay: Relay,
    bridge: Option<Outbound>,
    /// When the broker next wants a tick.
    deadline: watch::Sender<Option<Instant>>,
    failures: Notice,
    violations: Notice,
}

/// The node, for the tasks of one runtime.
#[derive(Clone)]
pub struct SharedNode(Arc<Mutex<Node>>);

impl SharedNode {
    /// Also returns the node's upkeep, which must be awaited for as long as the node is used.
    pub fn start(
        broker: Broker,
        pool: Pool,
        engine: Engine,
        calibration: (Calibration, CalibrationSource),
    ) -> io::Result<(Self, impl Future<Output = io::Result<Infallible>>)> {
        engine.set_calibration(calibration.0.clone());
        let (relay_events, from_relay) = mpsc::unbounded_channel();
        let relay = Relay::start(engine.clone(), move |event| drop(relay_events.send(event)))?;
        let watcher = Watcher::new()?;
        let frees = register(watcher.as_fd().try_clone_to_owned()?)?;
        let (deadline, deadlines) = watch::channel(None);
        let node = Self(Arc::new(Mutex::new(Node {
            broker,
            pool: Arc::new(pool),
            watcher,
            watches: BTreeMap::new(),
            outboxes: HashMap::new(),
            tenants: Tenants::default(),
            errands: errands::Awaited::default(),
            meters: Meters::default(),
            telemetry: Telemetry::default(),
            engine,
            calibration,
            relay,
            bridge: None,
            deadline,
            failures: Notice::default(),
            violations: Notice::default(),
        })));
        Ok((node.clone(), node.upkeep(frees, from_relay, deadlines)))
    }

    /// Reads the node, from any thread.
    pub fn look<T>(&self, look: impl FnOnce(&Node) -> T) -> T {
        look(&self.0.lock().unwrap_or_else(|_| std::process::abort()))
    }

    pub fn tenant(&self, pod: &PodKey) -> Arc<Tenant> {
        self.look(|node| node.tenants.of(pod))
    }

    /// Runs `act`, and then whatever the broker decided meanwhile.
    pub fn with<T>(&self, act: impl FnOnce(&mut Node) -> T) -> T {
        // After a panic the books cannot be trusted, and a restart rebuilds them.
        let mut node = self.0.lock().unwrap_or_else(|_| std::process::abort());
        let outcome = act(&mut node);
        while let Some(effect) = node.broker.next_effect() {
            match effect {
                Effect::Send(process, message) => node.post(process, message, None),
                Effect::Open {
                    channel,
                    client,
                    replica,
                    rings,
                } => node.open(channel, client, replica, &rings),
                Effect::End(channel) => node.end(&channel),
                Effect::Allocate(order) => self.fill(&node, order),
            }
        }
        let next = node.broker.next_deadline();
        node.deadline
            .send_if_modified(|deadline| std::mem::replace(deadline, next) != next);
        outcome
    }

    async fn upkeep(
        self,
        frees: AsyncFd<OwnedFd>,
        mut from_relay: mpsc::UnboundedReceiver<relay::Event>,
        mut deadlines: watch::Receiver<Option<Instant>>,
    ) -> io::Result<Infallible> {
        // A tick looks at every channel, and any pod can cause one.
        let ticks = Meter::new(Duration::ZERO);
        loop {
            let now = Instant::now();
            let deadline = *deadlines.borrow_and_update();
            let deadline = deadline.map(|deadline| deadline.max(now + ticks.delay(now)));
            let tick = tokio::time::sleep_until(deadline.unwrap_or(now).into());
            tokio::select! {
                ready = frees.readable() => {
                    ready?.clear_ready();
                    self.with(Node::reap);
                }
                Some(event) = from_relay.recv() => self.hear_relay(event),
                () = tick, if deadline.is_some() => {
                    ticks.run(|| self.with(|node| node.broker.tick(Instant::now())));
                }
                _ = deadlines.changed() => {}
            }
        }
    }
}

impl Node {
    pub fn join(&mut self, member: Member, outbox: Outbox) -> Result<ProcessId, Fault> {
        let welcome = ToProcess::Welcome {
            version: member.version,
            release: RELEASE.to_owned(),
            identity: member.identity.clone(),
            settings: serde_json::json!(self.broker.policies().schedule(&member.identity)),
            calibration: serde_json::json!(self.calibration.0),
        };
        let process = self.broker.join(member)?;
        outbox.post(welcome, Vec::new());
        self.outboxes.insert(process, outbox);
        Ok(process)
    }

    pub fn disconnect(&mut self, process: ProcessId) {
        self.outboxes.remove(&process);
        self.telemetry.detach(process);
        self.broker.disconnect(process, Instant::now());
    }

    /// Fails if the process broke the protocol, which ends its connection.
    pub fn handle(
        &mut self,
        process: ProcessId,
        message: ToSidecar,
        attached: Option<BorrowedFd>,
    ) -> io::Result<()> {
        let now = Instant::now();
        let attached =
            || attached.ok_or_else(|| io::Error::other("a message lacks its descriptor"));
        match message {
            ToSidecar::Hello { .. } => return Err(io::Error::other("it said hello twice")),
            ToSidecar::Connect { endpoint, service } => {
                self.broker.connect(process, endpoint, &service, now)
            }
            ToSidecar::ConnectIsolated { endpoint, service } => self
                .broker
                .connect_isolated(process, endpoint, &service, now),
            ToSidecar::Serve { endpoint, service } => {
                self.broker.serve(process, endpoint, &service, now)
            }
            ToSidecar::Draining { endpoint } => self.broker.drain(process, endpoint, now),
            ToSidecar::Leave { endpoint } => self.broker.leave(process, endpoint, now),
            ToSidecar::Resume { endpoint, channel } => {
                self.resume(process, endpoint, channel, attached()?)?
            }
            ToSidecar::Own {
                handle,
                purpose,
                retired,
            } => {
                if let Some(id) = self.identify(process, attached()?) {
                    self.broker.own(process, handle, id, purpose, retired);
                }
            }
            ToSidecar::Hold { handle } => {
                if let Some(id) = self.identify(process, attached()?) {
                    self.broker.hold(process, handle, id);
                }
            }
            ToSidecar::Tally => {
                if let Some(Member { identity, .. }) = self.broker.member(process)
                    && let Err(error) = self.telemetry.attach(process, identity, attached()?)
                {
                    let pod = &identity.pod;
                    (self.failures).raise(format!("the counters of {pod} are left out: {error}"));
                }
            }
            ToSidecar::Presented => self.broker.presented(process, now),
            ToSidecar::Allocate {
                handle,
                purpose,
                needed,
                wanted,
            } => {
                self.reap();
                self.broker
                    .allocate(process, handle, purpose, needed, wanted);
            }
            ToSidecar::Retire { handle } => self.broker.retire(process, handle),
            ToSidecar::Release { handle } => self.broker.release(process, handle),
            ToSidecar::Closed { channel, violation } => {
                if let (Some(channel), Some(violation)) =
                    (self.broker.closed(process, channel, now), violation)
                {
                    self.report_violation(&channel, &violation);
                }
            }
            ToSidecar::Errand { .. } | ToSidecar::Unknown => {}
        }
        Ok(())
    }

    pub fn edit_policies<T>(&mut self, edit: impl FnOnce(&mut Policies) -> T) -> T {
        let outcome = self.broker.edit_policies(Instant::now(), edit);
        self.update_relay();
        outcome
    }

    pub fn set_tunings(&mut self, tunings: Tunings) {
        self.telemetry.follow(&tunings);
        self.edit_policies(|policies| policies.tunings = tunings);
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.telemetry
    }

    pub fn set_remote_replicas(&mut self, replicas: RemoteReplicas) {
        self.broker.set_remote_replicas(replicas, Instant::now());
    }

    /// From now on, calls may leave the node.
    pub fn attach_bridge(&mut self, bridge: Outbound) {
        self.bridge = Some(bridge);
        self.broker.open_egress(Instant::now());
    }

    pub fn set_origin(&mut self, process: ProcessId, origin: Origin) {
        self.broker.set_origin(process, origin);
    }

    pub fn calibration(&self) -> &(Calibration, CalibrationSource) {
        &self.calibration
    }

    pub fn set_calibration(&mut self, measured: Calibration) {
        let message = ToProcess::Calibration {
            calibration: serde_json::json!(measured),
        };
        self.outboxes
            .values()
            .for_each(|outbox| outbox.post(message.clone(), Vec::new()));
        self.engine.set_calibration(measured.clone());
        self.calibration = (measured, CalibrationSource::Measured);
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    pub fn pool_status(&mut self) -> PoolStatus {
        self.reap();
        self.broker
            .pool_status(self.pool.hugepage_status(), self.pool.placement_problem())
    }

    pub fn channel_status(&self) -> Vec<ChannelStatus> {
        self.broker
            .channel_status(|channel| self.meters.traffic(channel.id))
    }

    pub fn workload_status(&self) -> Vec<WorkloadStatus> {
        self.meters.workloads(self.broker.channels())
    }

    /// A message for a process that has gone is dropped, and its descriptors closed.
    fn post(
        &mut self,
        process: ProcessId,
        message: ToProcess,
        descriptors: impl IntoIterator<Item = OwnedFd>,
    ) {
        let mut descriptors: Vec<_> = descriptors.into_iter().collect();
        if self.errands.divert(process, &message, &mut descriptors) {
            return;
        }
        if process == ProcessId::RELAY {
            self.post_to_relay(message, descriptors.pop());
        } else if let Some(outbox) = self.outboxes.get(&process) {
            outbox.post(message, descriptors);
        }
    }
}
