//! Every isolated channel of the node, as one role on one hub.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};

use memlane::Error;
use memlane::transport::{Arena, Ending, Hub, Incoming, Link, Outbound, Role, State, cancelled};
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
    /// Whether the relay's thread will look at the watched routes by itself.
    pub(super) is_watching: bool,
    engine: Engine,
    accounts: Arc<Accounts>,
    routes: BTreeMap<ChannelId, Box<Route>>,
    /// The routes that may have something to pass on. No event costs any other route a look.
    stirred: Vec<ChannelId>,
    /// The routes that had more to copy than one turn allows.
    unfinished: BTreeSet<ChannelId>,
    /// The routes that wait for something that rings no doorbell.
    watched: BTreeSet<ChannelId>,
    /// Whether a route has gone, which may have left one of its channels open.
    has_orphans: bool,
    /// The route whose client was last told its replica's load out of turn.
    last_told: ChannelId,
}

impl Routes {
    pub(super) fn new(engine: Engine, accounts: Arc<Accounts>) -> Self {
        Self {
            hub: Weak::new(),
            stopped: false,
            is_watching: false,
            engine,
            accounts,
            routes: BTreeMap::new(),
            stirred: Vec::new(),
            unfinished: BTreeSet::new(),
            watched: BTreeSet::new(),
            has_orphans: false,
            last_told: 0,
        }
    }

    pub(super) fn add(&mut self, channel: &ChannelInfo, [caller, replica]: [Sender; 2]) {
        let flow = |sender, direction| {
            let account = Account {
                accounts: Arc::clone(&self.accounts),
                channel: channel.id,
                direction,
            };
            let (hub, channel) = (self.hub.clone(), channel.id);
            let wake = move || {
                if let Some(hub) = hub.upgrade() {
                    hub.update(|state| state.role.stir(channel));
                }
            };
            Flow::new(sender, Arena::new(account, wake))
        };
        let name = format!("replica {} of {}", channel.server.pod, channel.service);
        let route = Route::new(
            name,
            flow(caller, Direction::Request),
            flow(replica, Direction::Reply),
        );
        self.routes.insert(channel.id, Box::new(route));
    }

    pub(super) fn update(&mut self, channel: ChannelId, [caller, replica]: [Sender; 2]) {
        if let Some(route) = self.routes.get_mut(&channel) {
            (route.requests.sender, route.replies.sender) = (caller, replica);
        }
    }

    pub(super) fn farewell(&self, channel: ChannelId, error: &Error) {
        if let Some(client) = (self.routes.get(&channel)).and_then(|route| route.client.outbound())
        {
            client.farewell(error);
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
        !self.watched.is_empty()
    }

    pub(super) fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub(super) fn stir_unfinished(&mut self) {
        self.stirred.extend(std::mem::take(&mut self.unfinished));
    }

    pub(super) fn stir_watched(&mut self) {
        self.stirred.extend(&self.watched);
    }

    pub(super) fn stir_all(&mut self) {
        self.stirred.extend(self.routes.keys());
    }

    fn stir(&mut self, channel: ChannelId) {
        if self.stirred.last() != Some(&channel) {
            self.stirred.push(channel);
        }
    }

    /// Keeps idle clients' view of their replicas' load fresh, one client at a time.
    fn tell_next(&mut self) {
        let later = self.routes.range((Excluded(self.last_told), Unbounded));
        if let Some((&channel, route)) = later.chain(&self.routes).next() {
            route.pass_on_load();
            self.last_told = channel;
        }
    }
}

/// Brings a finished copy back to its route, if that still exists.
fn on_copied(hub: &Weak<Hub<Routes>>, channel: ChannelId) -> Copied {
    let hub = hub.clone();
    Box::new(move |snapshot, report| {
        let Some(hub) = hub.upgrade() else { return };
        let is_news = hub.update_quietly(|State { role, .. }| {
            match role.routes.get_mut(&channel) {
                Some(route) if snapshot.source.direction() == Direction::Reply => {
                    route.replies.copied(snapshot, report)
                }
                Some(route) if !route.server.is_gone() => route.requests.copied(snapshot, report),
                _ => {}
            }
            role.stir(channel);
            !role.is_watching
        });
        // The peer is on its way first; then the relay's own thread hears that there is more to watch.
        if is_news {
            hub.update(|_| ());
        }
    })
}

impl Role for Routes {
    type Peer = (ChannelId, Side);

    const DRAWS_CROWDS: bool = true;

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

    fn stirred(&mut self, link: &mut Link<Self::Peer>) {
        let (channel, side) = link.peer;
        let Some(route) = self.routes.get_mut(&channel) else {
            return link.end(Ending::Closed(cancelled()));
        };
        let leg = match side {
            Side::Client => &mut route.client,
            Side::Server => &mut route.server,
        };
        if matches!(leg, Leg::Opening) {
            *leg = Leg::Open(Arc::clone(&link.outbound));
        }
        self.stir(channel);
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
            self.watched.remove(&channel);
            self.has_orphans = true;
        }
        self.stir(channel);
    }

    fn settle(&mut self, links: &mut [Link<Self::Peer>]) -> bool {
        let mut has_ended = false;
        let mut end = |link: &mut Link<Self::Peer>| {
            link.end(Ending::Closed(cancelled()));
            has_ended = true;
        };
        for channel in self.stirred.drain(..) {
            let Some(route) = self.routes.get_mut(&channel) else {
                continue;
            };
            let (alone, copied) = (route.is_alone(), || on_copied(&self.hub, channel));
            let (engine, client) = (&self.engine, route.client.outbound());
            if route.requests.advance(engine, None, alone, copied)
                | route.replies.advance(engine, client, alone, copied)
            {
                self.unfinished.insert(channel);
            }
            route.forward();
            if route.needs_watching() {
                self.watched.insert(channel);
            } else {
                self.watched.remove(&channel);
            }
            let spent = route.client.outbound().filter(|_| route.is_spent());
            if let Some(link) = spent.and_then(|client| client.serial().find(links)) {
                end(link);
            }
        }
        if std::mem::take(&mut self.has_orphans) {
            let is_orphan = |link: &&mut Link<Self::Peer>| !self.routes.contains_key(&link.peer.0);
            links.iter_mut().filter(is_orphan).for_each(end);
        }
        self.tell_next();
        has_ended
    }
}
