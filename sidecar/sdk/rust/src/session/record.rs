//! What the sidecar must know about this process, and the messages that keep it up to date.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use memlane_wire::control::{
    self, ChannelId, ChannelInfo, Delivery, EndpointId, Handle, Purpose, ToSidecar,
};
use memlane_wire::errand::Errand;
use memlane_wire::fork::LocalFd;
use memlane_wire::lane::Lane;
use memlane_wire::segment::Segment;

use super::{Endpoint, errands};
use crate::telemetry::Telemetry;
use crate::transport::{Grant, Refusal};
use crate::{Error, ErrorKind};

/// Which end of a call an endpoint is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    /// A client whose channels all go through the sidecar.
    IsolatedClient,
    Replica,
    /// It only uses memory, so the sidecar does not hear of it.
    Neither,
}

struct Registration {
    side: Side,
    service: String,
    draining: bool,
    endpoint: Weak<dyn Endpoint>,
}

struct Mapped {
    /// Weak, so that the record never keeps memory alive.
    segment: Weak<Segment>,
    /// For a segment that this process writes: what for, and whether it is retired.
    written: Option<(Purpose, bool)>,
}

enum Attachment {
    None,
    Ring(Lane),
    Tally(Arc<Telemetry>),
    Segment(Weak<Segment>),
    Sources(Vec<LocalFd>),
}

#[derive(Default)]
pub(super) struct Record {
    /// The socket of a sidecar that has welcomed this process.
    connection: Option<Arc<LocalFd>>,
    /// Why there is none.
    absence: Option<Error>,
    unsent: VecDeque<(ToSidecar, Attachment)>,
    endpoints: BTreeMap<EndpointId, Registration>,
    channels: HashMap<(EndpointId, ChannelId), (ChannelInfo, Lane)>,
    segments: HashMap<Handle, Mapped>,
    awaited: HashMap<Handle, (Purpose, Grant)>,
    errands: HashMap<Handle, (Errand, errands::Delivery)>,
    last_handle: Handle,
}

impl Record {
    /// Starts talking to a sidecar by presenting everything on record.
    pub(super) fn connected(&mut self, socket: Arc<LocalFd>, telemetry: &Arc<Telemetry>) {
        (self.connection, self.absence) = (Some(socket), None);
        self.tell_with(ToSidecar::Tally, Attachment::Tally(Arc::clone(telemetry)));
        for (&endpoint, registration) in &self.endpoints {
            let message = registration.message(endpoint);
            (self.unsent).extend(message.map(|message| (message, Attachment::None)));
            if registration.draining {
                self.unsent
                    .push_back((ToSidecar::Draining { endpoint }, Attachment::None));
            }
        }
        for (&(endpoint, _), (channel, ring)) in &self.channels {
            self.unsent.push_back((
                ToSidecar::Resume {
                    endpoint,
                    channel: channel.clone(),
                },
                Attachment::Ring(ring.clone()),
            ));
        }
        for (&handle, mapped) in &self.segments {
            let own = |(purpose, retired)| ToSidecar::Own {
                handle,
                purpose,
                retired,
            };
            let message = mapped.written.map_or(ToSidecar::Hold { handle }, own);
            self.unsent
                .push_back((message, Attachment::Segment(mapped.segment.clone())));
        }
        self.tell(ToSidecar::Presented);
    }

    /// Notes that there is no sidecar, and returns those who were waiting for a segment from it.
    pub(super) fn disconnected(&mut self, why: Error) -> Vec<Grant> {
        (self.connection, self.absence) = (None, Some(why));
        self.unsent.clear();
        self.awaited.drain().map(|(_, (_, grant))| grant).collect()
    }

    pub(super) fn tell(&mut self, message: ToSidecar) {
        self.tell_with(message, Attachment::None);
    }

    /// Without a sidecar nothing is kept: the next one is told the state, not its history.
    fn tell_with(&mut self, message: ToSidecar, attachment: Attachment) {
        if self.connection.is_some() {
            self.unsent.push_back((message, attachment));
        }
    }

    /// Sends what the socket takes. False if anything is left.
    pub(super) fn flush(&mut self) -> bool {
        while let (Some(socket), Some((message, attachment))) =
            (&self.connection, self.unsent.front())
        {
            let sent = match attachment {
                Attachment::None => control::send(socket, message, &[]),
                Attachment::Ring(ring) => control::send(socket, message, &[ring.segment().as_fd()]),
                Attachment::Tally(telemetry) => telemetry.page().map_or(Ok(()), |page| {
                    control::send(socket, message, &[page.as_fd()])
                }),
                Attachment::Sources(sources) => {
                    let sources: Vec<_> = sources.iter().map(AsFd::as_fd).collect();
                    control::send(socket, message, &sources)
                }
                Attachment::Segment(segment) => segment.upgrade().map_or(Ok(()), |segment| {
                    control::send(socket, message, &[segment.as_fd()])
                }),
            };
            match sent {
                Ok(()) => drop(self.unsent.pop_front()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(_) => {
                    // The sidecar's picture would be wrong from here on, so start again.
                    let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
                    self.unsent.clear();
                }
            }
        }
        true
    }

    pub(super) fn register(
        &mut self,
        id: EndpointId,
        side: Side,
        service: &str,
        endpoint: Weak<dyn Endpoint>,
    ) {
        let registration = Registration {
            side,
            service: service.into(),
            draining: false,
            endpoint,
        };
        if let Some(message) = registration.message(id) {
            self.tell(message);
        }
        self.endpoints.insert(id, registration);
    }

    pub(super) fn draining(&mut self, endpoint: EndpointId) {
        if let Some(registration) = self.endpoints.get_mut(&endpoint) {
            registration.draining = true;
            self.tell(ToSidecar::Draining { endpoint });
        }
    }

    pub(super) fn leave(&mut self, endpoint: EndpointId) {
        if (self.endpoints.remove(&endpoint)).is_some_and(|gone| gone.side != Side::Neither) {
            self.channels.retain(|(owner, _), _| *owner != endpoint);
            self.tell(ToSidecar::Leave { endpoint });
        }
    }

    pub(super) fn makes_or_serves_calls(&self) -> bool {
        (self.endpoints.values()).any(|registration| registration.side != Side::Neither)
    }

    /// The endpoint `id`, or all of them. They are upgraded by the caller, outside the record's lock.
    pub(super) fn endpoints(&self, id: Option<EndpointId>) -> Vec<Weak<dyn Endpoint>> {
        let range = id.map_or(EndpointId::MIN..=EndpointId::MAX, |id| id..=id);
        self.endpoints
            .range(range)
            .map(|(_, registration)| registration.endpoint.clone())
            .collect()
    }

    pub(super) fn opened(&mut self, endpoint: EndpointId, channel: &ChannelInfo, ring: &Lane) {
        // An isolated channel runs through the sidecar, and ends with it.
        if channel.delivery == Delivery::Shared && self.endpoints.contains_key(&endpoint) {
            self.channels
                .insert((endpoint, channel.id), (channel.clone(), ring.clone()));
        }
    }

    pub(super) fn closed(
        &mut self,
        endpoint: EndpointId,
        channel: ChannelId,
        violation: Option<String>,
    ) {
        self.channels.remove(&(endpoint, channel));
        self.tell(ToSidecar::Closed { channel, violation });
    }

    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    pub(super) fn presence(&self) -> Result<(), Error> {
        let starting = "the sidecar has not answered yet; check `memlane status`";
        match (&self.connection, &self.absence) {
            (Some(_), _) => Ok(()),
            (None, Some(why)) => Err(why.clone()),
            (None, None) => Err(Error::new(ErrorKind::Unavailable, starting)),
        }
    }

    /// Hands `delivery` back, with the reason, if there is no sidecar.
    pub(super) fn send_errand(
        &mut self,
        errands::Request {
            mut errand,
            segments,
        }: errands::Request,
        delivery: errands::Delivery,
    ) -> Option<(Error, errands::Delivery)> {
        if let Err(why) = self.presence() {
            return Some((why, delivery));
        }
        errand.handles = [self.new_handle(), self.new_handle()];
        (self.errands).insert(errand.handles[0], (errand.clone(), delivery));
        self.tell_with(ToSidecar::Errand { errand }, Attachment::Sources(segments));
        None
    }

    pub(super) fn errand_ended(&mut self, handle: Handle) -> Option<(Errand, errands::Delivery)> {
        self.errands.remove(&handle)
    }

    /// The errands that a lost sidecar will never answer.
    pub(super) fn take_errands(&mut self) -> Vec<errands::Delivery> {
        self.errands
            .drain()
            .map(|(_, (_, delivery))| delivery)
            .collect()
    }

    pub(super) fn await_segment(
        &mut self,
        purpose: Purpose,
        grant: Grant,
    ) -> Result<Handle, Refusal> {
        self.presence().map_err(Refusal::Unavailable)?;
        let handle = self.new_handle();
        self.awaited.insert(handle, (purpose, grant));
        Ok(handle)
    }

    pub(super) fn answered(&mut self, handle: Handle) -> Option<(Purpose, Grant)> {
        self.awaited.remove(&handle)
    }

    pub(super) fn own(&mut self, handle: Handle, purpose: Purpose, segment: &Arc<Segment>) {
        self.segments.insert(
            handle,
            Mapped {
                segment: Arc::downgrade(segment),
                written: Some((purpose, false)),
            },
        );
    }

    pub(super) fn hold(&mut self, segment: &Arc<Segment>) -> Handle {
        let handle = self.new_handle();
        self.segments.insert(
            handle,
            Mapped {
                segment: Arc::downgrade(segment),
                written: None,
            },
        );
        self.tell_with(
            ToSidecar::Hold { handle },
            Attachment::Segment(Arc::downgrade(segment)),
        );
        handle
    }

    pub(super) fn retire(&mut self, handle: Handle) {
        if let Some(Mapped {
            written: Some((_, retired)),
            ..
        }) = self.segments.get_mut(&handle)
        {
            *retired = true;
            self.tell(ToSidecar::Retire { handle });
        }
    }

    pub(super) fn release(&mut self, handle: Handle) {
        self.segments.remove(&handle);
        self.tell(ToSidecar::Release { handle });
    }
}

impl Registration {
    fn message(&self, endpoint: EndpointId) -> Option<ToSidecar> {
        let service = self.service.clone();
        match self.side {
            Side::Client => Some(ToSidecar::Connect { endpoint, service }),
            Side::IsolatedClient => Some(ToSidecar::ConnectIsolated { endpoint, service }),
            Side::Replica => Some(ToSidecar::Serve { endpoint, service }),
            Side::Neither => None,
        }
    }
}
