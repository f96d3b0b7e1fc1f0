//! Counts connections from the moment that they are accepted, before anyone knows whose they are.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use memlane_wire::{Code, Fault};

use crate::api::IdentityMode;
use crate::limits::{ARRIVALS_PER_POD, CONNECTIONS};

/// A pod's arrivals may take one in this many of the free places, so even many pods leave some.
const FREE_PER_ARRIVAL: usize = 8;

/// What the kernel alone can tell of the pod that a process is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Process(u32),
    /// Empty for every process that has ended or cannot be seen.
    Cgroup(String),
}

impl Source {
    pub fn of(pid: u32, mode: IdentityMode) -> Self {
        match mode {
            IdentityMode::Local => Self::Process(pid),
            IdentityMode::Agent => {
                let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup"));
                Self::around(&cgroups.unwrap_or_default())
            }
        }
    }

    /// A pod's cgroup is the parent of its containers'.
    fn around(cgroups: &str) -> Self {
        let parents = cgroups.lines().filter_map(|line| line.rsplit_once('/'));
        Self::Cgroup(parents.map(|(parent, _)| parent).collect())
    }
}

#[derive(Clone, Default)]
pub struct Door(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    open: usize,
    arrivals: HashMap<Source, usize>,
}

/// One connection's place, until it is dropped.
pub struct Place {
    door: Door,
    /// `None` once the connection is admitted.
    arriving_from: Option<Source>,
}

impl Door {
    pub fn enter(&self, source: Source) -> Result<Place, Fault> {
        let mut counts = self.counts();
        let free = CONNECTIONS - counts.open;
        let arrivals = counts.arrivals.get(&source).copied().unwrap_or(0);
        let message = if free == 0 {
            format!(
                "the sidecar has its limit of {CONNECTIONS} connections; stop some of this node's \
                 processes, which `memlane status` lists"
            )
        } else if arrivals >= ARRIVALS_PER_POD || arrivals * FREE_PER_ARRIVAL >= free {
            format!(
                "this pod already has {arrivals} connections that wait to be admitted; connect \
                 more slowly, and check that the node's agent is running"
            )
        } else {
            counts.open += 1;
            counts.arrivals.insert(source.clone(), arrivals + 1);
            return Ok(Place {
                door: self.clone(),
                arriving_from: Some(source),
            });
        };
        Err(Fault::new(Code::Unavailable, message))
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    /// From now on the broker counts it against its pod.
    pub fn admit(&mut self) {
        let Some(source) = self.arriving_from.take() else {
            return;
        };
        let arrivals = &mut self.door.counts().arrivals;
        match arrivals.get_mut(&source) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(arrivals.remove(&source)),
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.admit();
        self.door.counts().open -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(door: &Door, pid: u32) -> Vec<Place> {
        std::iter::from_fn(|| door.enter(Source::Process(pid)).ok()).collect()
    }

    #[test]
    fn thirty_flooding_pods_leaves_room_for_another() {
        let door = Door::default();
        let floods: Vec<_> = (0..30).map(|pid| flood(&door, pid)).collect();
        assert_eq!(floods[0].len(), ARRIVALS_PER_POD);
        assert!(flood(&door, 30).len() > 8);
        drop(floods);
        assert_eq!(flood(&door, 0).len(), ARRIVALS_PER_POD);
        assert!(door.counts().arrivals.is_empty());
    }

    #[test]
    fn admitted_connections_count_only_against_the_node() {
        let door = Door::default();
        let admitted = || {
            let mut place = door.enter(Source::Process(1)).ok()?;
            place.admit();
            Some(place)
        };
        let places: Vec<_> = std::iter::from_fn(admitted).collect();
        assert_eq!(places.len(), CONNECTIONS);
        let refusal = door.enter(Source::Process(2)).err().unwrap();
        assert!(refusal.message.contains("4096 connections"), "{refusal}");
    }

    #[test]
    fn the_containers_of_a_pod_are_one_source() {
        let source = |pod: &str, container: &str| {
            let path = format!("/../../kubepods/{pod}/{container}");
            Source::around(&format!("4:memory:{path}\n0::{path}\n"))
        };
        assert_eq!(source("pod1", "a"), source("pod1", "b"));
        assert_ne!(source("pod1", "a"), source("pod2", "a"));
    }
}
