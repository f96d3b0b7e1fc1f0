//! Results that feed a call to another service.
//!
//! A segment of replies belongs to one client and one replica, and holds other replies too, so the
//! second service may never map it. The client shows it to the sidecar's relay instead, which copies
//! just the result into a snapshot for that service. Where the client's channels are `shared`, it
//! opens a second set through the relay for this, the first time that it needs one.

use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use memlane_wire::control::EndpointId;

use super::call::Pending;
use super::calls::{Calls, Key};
use super::core::Core;
use super::graph::{Argument, Ticket};
use super::routing::Replica;
use crate::session::{Endpoint, Notice, Side, new_endpoint_id};
use crate::transport::{BLOCK, Link, Parcel, State};
use crate::{Deadline, Delivery, Patience, Result};

/// How long a call waits for the first channel through the relay, before the client copies instead.
const OPENING: Duration = Duration::from_secs(5);

/// How long results for another service must stand still, with the quota full, before that is an
/// error. It outlasts every step between a reply and its loan to the sidecar, `OPENING` included.
const STANDSTILL: Duration = Duration::from_secs(10);

/// Where the result of another client's call is left.
#[derive(Default)]
pub(super) struct Tap {
    outcome: OnceLock<Result<Parcel>>,
    /// The call that takes it, once that has been queued.
    pub(super) dependent: OnceLock<Ticket>,
}

impl Tap {
    pub(super) fn outcome(&self) -> Option<&Result<Parcel>> {
        self.outcome.get()
    }
}

/// Fills a tap once its call has ended. No thread ever holds the locks of both clients.
struct Listener {
    source: Pending,
    tap: Arc<Tap>,
    core: Weak<Core>,
}

impl Wake for Listener {
    fn wake(self: Arc<Self>) {
        self.tap.outcome.get_or_init(|| self.source.outcome());
        if let Some(core) = self.core.upgrade() {
            core.hub.update(|state| {
                self.tap
                    .dependent
                    .get()
                    .map(|call| state.role.reconsider(*call))
            });
        }
    }
}

/// Hears of the channels through the relay. What else concerns them concerns the client's own too.
pub(super) struct Aside {
    core: Weak<Core>,
    pub(super) endpoint: EndpointId,
}

impl Endpoint for Aside {
    fn notice(&self, notice: Notice) {
        if matches!(
            notice,
            Notice::Channel(..) | Notice::Drain(_) | Notice::Revoke(..)
        ) && let Some(core) = self.core.upgrade()
        {
            core.notice(notice);
        }
    }
}

impl Calls {
    /// Wakes the calls of other clients that take the result of `key`, which has ended.
    #[inline]
    pub(super) fn tell_listeners(&mut self, key: Key) {
        let listeners = &mut self.slots[key].chain.listeners;
        if !listeners.is_empty() {
            self.watched -= listeners.len();
            self.to_wake.append(listeners);
            self.expect_room();
        }
    }

    /// Gives results that are on their way to another service time to free their room.
    pub(super) fn expect_room(&mut self) {
        self.chains.handing_over_until = Some(Deadline::after(STANDSTILL));
    }

    /// Whether room for replies is about to come without the application's help. While it is, a
    /// service that runs ahead of the one that it feeds is made to wait, rather than to fail.
    pub(super) fn is_handing_over(&mut self, links: &[Link<Replica>]) -> bool {
        if links.iter().any(|link| link.outbound.is_lending()) {
            self.expect_room();
        }
        let until = self.chains.handing_over_until;
        until.is_some_and(|until| !until.has_passed())
    }

    /// Has `listener` woken when call `key` ends. False if it already has.
    fn listen(&mut self, key: Key, listener: &Waker, links: &[Link<Replica>]) -> bool {
        if self.slots[key].decided {
            return false;
        }
        self.want(key, links);
        self.flush_pack(links);
        self.slots[key].chain.listeners.push(listener.clone());
        self.watched += 1;
        self.expect_room();
        true
    }

    /// Whether `link` is only for handing results over, and for the calls that follow from those.
    #[inline]
    pub(super) fn is_aside(&self, link: &Link<Replica>) -> bool {
        self.chains
            .aside
            .is_some_and(|aside| aside == link.outbound.info().client)
    }
}

impl Core {
    /// The argument that `pending` is to a call of this client.
    pub(super) fn argument(self: &Arc<Self>, pending: &Pending) -> Result<Argument> {
        let (call, owner, key) = pending.place()?;
        if Arc::ptr_eq(self, owner) {
            return Ok(Argument::Own(key));
        }
        let tap = Arc::<Tap>::default();
        let listener = Waker::from(Arc::new(Listener {
            source: call.pending(),
            tap: Arc::clone(&tap),
            core: Arc::downgrade(self),
        }));
        if owner
            .hub
            .peek(|state| state.role.listen(key, &listener, &state.links))
        {
            owner.watcher.rouse(&owner.hub)?;
        } else {
            listener.wake();
        }
        Ok(Argument::Foreign(tap))
    }

    /// Whether there is a channel whose other end is the sidecar, after asking for one if need be.
    pub(super) fn open_way_through_sidecar(
        self: &Arc<Self>,
        patience: Patience<'_>,
    ) -> Result<bool> {
        let is_open = |state: &State<Calls>| {
            state.links.iter().any(|link| {
                link.outbound.info().delivery != Delivery::Shared && !link.peer.is_draining()
            })
        };
        let (open, asked) = self
            .hub
            .peek(|state| (is_open(state), state.role.chains.aside.is_some()));
        if open || asked {
            return Ok(open);
        }
        let aside = Arc::new(Aside {
            core: Arc::downgrade(self),
            endpoint: new_endpoint_id()?,
        });
        let (listener, endpoint) = (Arc::downgrade(&aside) as Weak<dyn Endpoint>, aside.endpoint);
        self.aside.get_or_init(|| aside);
        self.hub.update_quietly(|state| {
            let calls = &mut state.role;
            calls.chains.aside = Some(endpoint);
            // Under the lock, so that closing the client cannot come between.
            if calls.ended.is_none() {
                self.session
                    .register(endpoint, Side::IsolatedClient, &calls.service, listener);
            }
        });
        let until = Deadline::after(OPENING);
        let opened = patience.drive(|slice| {
            let opened = self.hub.wait(slice.min(until), BLOCK, |state| {
                (is_open(state) || state.role.obstacle.is_some()).then(|| is_open(state))
            });
            opened.or_else(|| until.has_passed().then_some(false))
        })?;
        Ok(opened.unwrap_or(false))
    }
}
