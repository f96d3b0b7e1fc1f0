//! Every isolated channel of the node, as one role on one hub.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use memlane::transport::{Arena, Ending, Hub, Incoming, Link, Outbound, Role, cancelled};
use memlane_engine::Engine;
use memlane_wire::Violation;
use memlane_wire::control::{ChannelId, ChannelInfo, Handle};
use memlane_wire::frame::Direction;

use super::accounts::{Account, Accounts};
use super::flow::{Copied, Flow};
use super::route::{Leg, Route};
use super::{Event, Sender};

/// Which peer a channel of the relay leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Client,
    Server,
}

pub(super) struct Routes {
    pub(super) hub: Weak<Hub<Self>>,
    pub(super) stopped: bool,
    engine: Engine,
    accounts: Arc<Accounts>,
    routes: HashMap<ChannelId, Route>,
}

impl Routes {
    pub(super) fn new(engine: Engine, accounts: Arc<Accounts>) -> Self {
        Self {
            hub: Weak::new(),
            stopped: false,
            engine,
            accounts,
            routes: HashMap::new(),
        }
    }

    pub(super) fn add(&mut self, channel: &ChannelInfo, [caller, replica]: [Sender; 2]) {
        let flow = |sender, direction| {
            let account = Account {
                accounts: Arc::clone(&self.accounts),
                channel: channel.id,
                direction,
            };
            let hub = self.hub.clone();
            Flow::new(sender, Arena::new(account, move || Hub::wake(&hub)))
        };
        let name = format!("replica {} of {}", channel.server.pod, channel.service);
        let route = Route::new(
            name,
            flow(caller, Direction::Request),
            flow(replica, Direction::Reply),
        );
        self.routes.insert(channel.id, route);
    }

    pub(super) fn update(&mut self, channel: ChannelId, [caller, replica]: [Sender; 2]) {
        if let Some(route) = self.routes.get_mut(&channel) {
            (route.requests.sender, route.replies.sender) = (caller, replica);
        }
    }

    /// See [`Arena::give_back`].
    pub(super) fn give_back(&self, urgent: bool, only: Option<&BTreeSet<ChannelId>>) {
        let routes = self.routes.iter();
        for (_, route) in routes.filter(|(id, _)| only.is_none_or(|only| only.contains(id))) {
            for (flow, leg) in [
                (&route.requests, &route.server),
                (&route.replies, &route.client),
            ] {
                flow.arena.give_back(urgent);
                leg.outbound().inspect(|outbound| outbound.detach_unused());
            }
        }
    }

    /// Whether any route waits for something that rings no doorbell.
    pub(super) fn needs_watching(&self) -> bool {
        self.routes.values().any(Route::needs_watching)
    }
}

/// Brings a finished copy back to its route, if that still exists.
fn on_copied(hub: &Weak<Hub<Routes>>, channel: ChannelId) -> Copied {
    let hub = hub.clone();
    Box::new(move |snapshot, report| {
        let Some(hub) = hub.upgrade() else { return };
        hub.update_quietly(|state| match state.role.routes.get_mut(&channel) {
            Some(route) if snapshot.source.direction() == Direction::Reply => {
                route.replies.copied(snapshot, report)
            }
            Some(route) if !route.server.is_gone() => route.requests.copied(snapshot, report),
            _ => {}
        });
        // The peer is on its way first; then the relay's own thread hears that there is more to watch.
        hub.update(|_| ());
    })
}

impl Role for Routes {
    type Peer = (ChannelId, Side);

    fn received(
        &mut self,
        link: &mut Link<Self::Peer>,
        incoming: Incoming,
    ) -> Result<(), Violation> {
        match (self.routes.get_mut(&link.peer.0), link.peer.1) {
            (Some(route), Side::Client) => route.heard_client(incoming),
            (Some(route), Side::Server) => route.heard_server(incoming),
            (None, _) => Ok(()),
        }
    }

    fn closed(
        &mut self,
        (channel, side): Self::Peer,
        outbound: Option<&Outbound>,
        _: &[Handle],
        ending: Ending,
    ) {
        let Some(route) = self.routes.get_mut(&channel) else {
            return;
        };
        route.violation = route.violation.take().or_else(|| ending.violation());
        if side == Side::Server {
            // The replica's word on what it took is final only if it closed the channel itself.
            route.lose_server(outbound.map_or(0, |server| {
                if matches!(ending, Ending::HungUp) {
                    server.peer().taken()
                } else {
                    u64::MAX
                }
            }));
        }
        if side == Side::Client || matches!(route.client, Leg::Opening) {
            route.requests.arena.close();
            route.replies.arena.close();
            let violation = self
                .routes
                .remove(&channel)
                .and_then(|route| route.violation);
            self.accounts.report(Event::Closed { channel, violation });
        }
    }

    fn settle(&mut self, links: &mut [Link<Self::Peer>]) {
        for link in links.iter() {
            let Some(route) = self.routes.get_mut(&link.peer.0) else {
                continue;
            };
            let leg = if link.peer.1 == Side::Client {
                &mut route.client
            } else {
                &mut route.server
            };
            if matches!(leg, Leg::Opening) {
                *leg = Leg::Open(Arc::clone(&link.outbound));
            }
        }
        for (&channel, route) in &mut self.routes {
            let (alone, copied) = (route.is_alone(), || on_copied(&self.hub, channel));
            route.requests.advance(&self.engine, None, alone, copied);
            route
                .replies
                .advance(&self.engine, route.client.outbound(), alone, copied);
            route.forward();
        }
        for link in links
            .iter_mut()
            .filter(|link| self.routes.get(&link.peer.0).is_none_or(Route::is_spent))
        {
            link.end(Ending::Closed(cancelled()));
        }
    }
}
