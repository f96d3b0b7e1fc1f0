//! Sending the small calls of a chain together.
//!
//! From a call that takes a pending result until the caller next waits, small calls are written to
//! the ring but shown to the server a window at a time. A thread that lives only while chains are
//! being built sends what a caller has left behind.

use std::sync::Weak;
use std::time::Duration;

use super::calls::{Calls, Key};
use super::core::Core;
use super::routing::Replica;
use crate::process::spawn;
use crate::transport::{Link, State};

/// The longest that a call waits for others.
const LINGER: Duration = Duration::from_micros(800);
/// How many times the thread finds no chain being built before it ends.
const IDLE_LOOKS: u32 = 50;

#[derive(Default)]
pub(super) struct Pack {
    /// Whether a chain is being built.
    open: bool,
    /// How many calls the servers have not been shown.
    held: usize,
    /// How many times the thread has looked since a call joined; `None` without a thread.
    idle_looks: Option<u32>,
}

impl Pack {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.open
    }

    #[inline]
    pub(super) fn is_holding(&self) -> bool {
        self.held > 0
    }

    /// Notes that every ring is about to be shown.
    #[inline]
    pub(super) fn shown(&mut self) {
        self.held = 0;
    }
}

impl Calls {
    /// Whether call `key`, which is about to be sent, waits for later ones.
    #[inline]
    pub(super) fn joins_pack(&mut self, key: Key) -> bool {
        let (call, chains) = (&self.slots[key].call, &mut self.chains);
        let pack = &mut chains.pack;
        pack.open |= chains.options.packing && !call.arguments.is_empty();
        let is_small = call.keep && call.message.loan.blocks.is_empty();
        if !(pack.open && is_small && pack.held + 1 < chains.options.window) {
            return false;
        }
        if pack.idle_looks.is_none() {
            let core = chains.core.clone();
            if spawn("memlane-packer", move || linger(&core)).is_err() {
                return false;
            }
        }
        (pack.held, pack.idle_looks) = (pack.held + 1, Some(0));
        chains.counts.packed += 1;
        true
    }

    /// Shows the servers every call, because the caller is about to wait.
    #[inline]
    pub(super) fn flush_pack(&mut self, links: &[Link<Replica>]) {
        self.chains.pack.open = false;
        self.show_pack(links);
    }

    #[inline]
    fn show_pack(&mut self, links: &[Link<Replica>]) {
        if std::mem::take(&mut self.chains.pack.held) > 0 {
            links.iter().for_each(|link| link.outbound.flush());
        }
    }
}

fn linger(core: &Weak<Core>) {
    let look = |State { role, links, .. }: &mut State<Calls>| {
        role.show_pack(links);
        let pack = &mut role.chains.pack;
        pack.open &= pack.idle_looks == Some(0);
        pack.idle_looks = pack
            .idle_looks
            .map(|looks| looks + 1)
            .filter(|looks| *looks < IDLE_LOOKS);
        pack.idle_looks.is_some()
    };
    loop {
        std::thread::sleep(LINGER);
        if !core
            .upgrade()
            .is_some_and(|core| core.hub.update_quietly(look))
        {
            return;
        }
    }
}
