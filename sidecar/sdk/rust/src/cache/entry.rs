//! An application's handle on one cached block.

use memlane_engine::cache as generic;
use memlane_wire::fork::Generation;

use super::State;
use crate::bulk::timeout;
use crate::process::inherited;
use crate::{Patience, Result};

/// A shared handle on a cached block. Its copy is neither evicted nor freed while any clone lives.
#[derive(Clone)]
pub struct Entry(pub(super) generic::Entry, pub(super) Generation);

impl Entry {
    /// The copy if it is ready, and else the source. It never waits.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Looks once, without waiting: whether [`bytes`](Self::bytes) now gives the copy.
    #[inline]
    pub fn weak_wait(&self) -> bool {
        self.0.is_cached()
    }

    /// Waits until the copy has ended, and returns it, or the source if it failed.
    pub fn wait(&self) -> Result<&[u8]> {
        self.wait_done(Patience::default())?;
        Ok(self.bytes())
    }

    /// Waits until the copy has ended, however it does. False if `patience` ran out first.
    pub fn wait_done<'a>(&self, patience: impl Into<Patience<'a>>) -> Result<bool> {
        if self.weak_wait() {
            return Ok(true);
        }
        if self.1.is_inherited() {
            return Err(inherited());
        }
        let ended = (patience.into()).drive(|until| self.0.wait(timeout(until)).then_some(()))?;
        Ok(ended.is_some())
    }

    /// Where the copy stands.
    pub fn state(&self) -> State {
        match self.weak_wait() {
            true => State::Cached,
            false if self.1.is_inherited() => State::Failed(inherited().message),
            false => self.0.state(),
        }
    }

    /// The NUMA node that the copy was asked for on. `memlane status` says if it landed elsewhere.
    pub fn node(&self) -> u32 {
        self.0.node()
    }
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Entry({} bytes, {:?})", self.bytes().len(), self.state())
    }
}
