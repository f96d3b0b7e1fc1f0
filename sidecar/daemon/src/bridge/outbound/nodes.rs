//! Which node gets a call: the one with the fewest under way, among those that have not just failed.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::bridge::lock;

/// How long other nodes are preferred to one that failed or declined.
const SHUN: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Standing {
    calls: usize,
    shunned_until: Option<Instant>,
}

/// Standings by service and node. One with nothing to remember is left out.
#[derive(Default)]
pub struct Nodes {
    standings: Mutex<HashMap<String, HashMap<String, Standing>>>,
    /// Where the search starts, so that equals take turns.
    turn: AtomicUsize,
}

/// One attempt on one node. Unless the node was heard from, dropping it shuns the node, since a
/// partition shows only as calls that run out of time.
pub struct Visit<'a> {
    nodes: &'a Nodes,
    service: &'a str,
    node: String,
    heard: bool,
}

impl Nodes {
    /// `nodes` is not empty.
    pub fn choose<'a>(&'a self, service: &'a str, nodes: &[String]) -> Visit<'a> {
        let (mut all, now) = (lock(&self.standings), Instant::now());
        all.retain(|_, standings| {
            standings.retain(|_, standing| {
                standing.shunned_until.take_if(|until| *until <= now);
                standing.calls > 0 || standing.shunned_until.is_some()
            });
            !standings.is_empty()
        });
        let standings = all.entry(service.to_owned()).or_default();
        let (before, after) = nodes.split_at(self.turn.fetch_add(1, Relaxed) % nodes.len());
        let rank = |node: &&String| standings.get(*node).map(|it| (it.shunned_until, it.calls));
        let node = after.iter().chain(before).min_by_key(rank);
        let node = node.expect("there is a node").clone();
        standings.entry(node.clone()).or_default().calls += 1;
        Visit {
            nodes: self,
            service,
            node,
            heard: false,
        }
    }
}

impl Visit<'_> {
    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn heard(&mut self) {
        self.heard = true;
    }

    pub fn shun(&mut self) {
        self.heard = false;
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut all = lock(&self.nodes.standings);
        if let Some(standing) = (all.get_mut(self.service)).and_then(|it| it.get_mut(&self.node)) {
            standing.calls -= 1;
            standing.shunned_until = (!self.heard).then(|| Instant::now() + SHUN);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> [String; 3] {
        ["a", "b", "c"].map(String::from)
    }

    #[test]
    fn calls_under_way_spread_over_the_nodes() {
        let nodes = Nodes::default();
        let visits = [(); 6].map(|()| nodes.choose("svc", &names()));
        for name in names() {
            assert_eq!(visits.iter().filter(|it| it.node == name).count(), 2);
        }
    }

    #[test]
    fn a_silent_node_is_tried_again_only_after_the_others() {
        let nodes = Nodes::default();
        let silent = nodes.choose("svc", &names()).node.clone();
        for _ in 0..6 {
            let mut visit = nodes.choose("svc", &names());
            assert_ne!(visit.node, silent);
            visit.heard();
        }
        let only = std::slice::from_ref(&silent);
        assert_eq!(nodes.choose("svc", only).node, silent);
    }
}
