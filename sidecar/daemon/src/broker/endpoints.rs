//! Clients and replicas, as they come and go.

use std::time::Instant;

use memlane_wire::control::{Delivery, EndpointId, ToProcess};
use memlane_wire::{Code, Fault};

use super::{Broker, EndpointKey, Member, ProcessId};
use crate::limits::ENDPOINTS_PER_POD;
use crate::names::Qualified;

#[derive(Debug)]
pub struct Endpoint {
    pub service: Qualified,
    pub role: Role,
}

#[derive(Debug)]
pub enum Role {
    /// `obstacle` is what the client was last told. An `isolated` one gets no `shared` channel.
    Client {
        obstacle: Option<Fault>,
        isolated: bool,
    },
    Replica {
        draining: bool,
    },
}

impl Role {
    fn client(isolated: bool) -> Self {
        Self::Client {
            obstacle: None,
            isolated,
        }
    }
}

impl Broker {
    pub fn connect(&mut self, process: ProcessId, id: EndpointId, service: &str, now: Instant) {
        self.register(process, id, service, Role::client(false), now);
    }

    pub fn connect_isolated(
        &mut self,
        process: ProcessId,
        id: EndpointId,
        service: &str,
        now: Instant,
    ) {
        self.register(process, id, service, Role::client(true), now);
    }

    /// The delivery that `client` gets where the policies give it `admitted`.
    pub(super) fn delivery_for(&self, client: Option<EndpointKey>, admitted: Delivery) -> Delivery {
        match client
            .and_then(|key| self.endpoints.get(&key))
            .map(|endpoint| &endpoint.role)
        {
            Some(Role::Client { isolated: true, .. }) => Delivery::Isolated,
            _ => admitted,
        }
    }

    pub fn serve(&mut self, process: ProcessId, id: EndpointId, service: &str, now: Instant) {
        self.register(process, id, service, Role::Replica { draining: false }, now);
    }

    /// The replica wants no new channels.
    pub fn drain(&mut self, process: ProcessId, id: EndpointId, now: Instant) {
        if let Some(Endpoint {
            role: Role::Replica { draining },
            service,
        }) = self.endpoints.get_mut(&(process, id))
        {
            *draining = true;
            let service = service.clone();
            self.reconcile(&service, now);
        }
    }

    pub fn leave(&mut self, process: ProcessId, id: EndpointId, now: Instant) {
        if let Some(endpoint) = self.endpoints.remove(&(process, id)) {
            self.end_abandoned_channels();
            self.reconcile(&endpoint.service, now);
        }
    }

    fn register(
        &mut self,
        process: ProcessId,
        endpoint: EndpointId,
        name: &str,
        role: Role,
        now: Instant,
    ) {
        let Some(member) = self.member(process) else {
            return;
        };
        let checked = if self.endpoints.contains_key(&(process, endpoint)) {
            Err(Fault::new(
                Code::InvalidPayload,
                "this endpoint is registered already",
            ))
        } else {
            self.check_endpoint(member, name, &role)
        };
        match checked {
            Err(fault) => self.send(process, ToProcess::Rejected { endpoint, fault }),
            Ok(service) => {
                self.send(
                    process,
                    ToProcess::Registered {
                        endpoint,
                        service: service.to_string(),
                    },
                );
                self.endpoints.insert(
                    (process, endpoint),
                    Endpoint {
                        service: service.clone(),
                        role,
                    },
                );
                if !self.is_presenting(process) {
                    self.reconcile(&service, now);
                }
            }
        }
    }

    fn check_endpoint(&self, member: &Member, name: &str, role: &Role) -> Result<Qualified, Fault> {
        let Member {
            identity, serves, ..
        } = member;
        let service = Qualified::parse(name, &identity.namespace).map_err(|why| {
            Fault::new(
                Code::InvalidPayload,
                format!("a service is `name` or `namespace/name`, and {why}"),
            )
        })?;
        if matches!(role, Role::Replica { .. }) {
            let denied = |why: String| {
                let message = format!("{} may not serve {service}: {why}", identity.pod);
                Err(Fault::new(Code::PermissionDenied, message))
            };
            if service.namespace != identity.namespace {
                return denied(format!(
                    "serve a name in its own namespace, {}",
                    identity.namespace
                ));
            }
            if serves
                .as_ref()
                .is_some_and(|names| !names.contains(&service.name))
            {
                return denied(format!(
                    "add {} to its memlane.io/serve annotation",
                    service.name
                ));
            }
        }
        let siblings = self.pods.get(&member.pod).into_iter().flatten();
        if siblings
            .flat_map(|process| self.endpoints_of(*process))
            .count()
            >= ENDPOINTS_PER_POD
        {
            let message = format!(
                "{} already has {ENDPOINTS_PER_POD} clients and servers; close some, or share one \
                 client between threads",
                identity.pod
            );
            return Err(Fault::new(Code::QuotaExceeded, message));
        }
        Ok(service)
    }
}
