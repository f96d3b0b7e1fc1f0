//! Isolated delivery. Until it carries calls, it closes each channel that it is given.
#![allow(dead_code)]

use std::io;
use std::os::fd::OwnedFd;

use memlane_engine::Engine;
use memlane_wire::control::{ChannelId, ChannelInfo, Handle, NoRoom};
use memlane_wire::frame::Direction;

pub struct End {
    pub socket: OwnedFd,
    pub ring: OwnedFd,
}
pub struct Sender {
    pub settings: serde_json::Value,
    pub tenant: u64,
}
pub struct Route {
    pub channel: ChannelInfo,
    pub client: End,
    pub server: End,
    pub caller: Sender,
    pub replica: Sender,
}
pub enum Event {
    Allocate {
        handle: Handle,
        channel: ChannelId,
        direction: Direction,
        needed: u64,
        wanted: u64,
    },
    Retire {
        handle: Handle,
    },
    Release {
        handle: Handle,
    },
    Closed {
        channel: ChannelId,
        violation: Option<String>,
    },
}

pub struct Relay(Box<dyn Fn(Event) + Send + Sync>);

impl Relay {
    pub fn start(_: Engine, events: impl Fn(Event) + Send + Sync + 'static) -> io::Result<Self> {
        Ok(Self(Box::new(events)))
    }
    pub fn open(&self, route: Route) {
        self.0(Event::Closed {
            channel: route.channel.id,
            violation: None,
        });
    }
    pub fn update(&self, _: ChannelId, _: Sender, _: Sender) {}
    pub fn close(&self, _: ChannelId) {}
    pub fn trim(&self) {}
    pub fn answer(&self, _: Handle, _: Result<OwnedFd, NoRoom>) {}
}
