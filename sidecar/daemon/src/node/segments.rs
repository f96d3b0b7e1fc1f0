//! Makes the segments that the broker grants, and tells it when the kernel frees them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use memlane_wire::control::ToProcess;

use super::{Node, SharedNode};
use crate::broker::{Order, ProcessId, SegmentId};
use crate::pool::{self, Made};

impl SharedNode {
    pub(super) fn fill(&self, node: &Node, order: Order) {
        let (pool, tenant) = (Arc::clone(&node.pool), node.tenants.of(&order.payer));
        let node = self.clone();
        tokio::spawn(async move {
            let _turn = tenant.worker.lock().await;
            let work = tokio::task::spawn_blocking({
                let order = order.clone();
                move || pool.make(&order)
            });
            let made = work.await.unwrap_or_else(|error| Err(error.to_string()));
            node.with(|node| node.deliver(&order, made));
        });
    }
}

impl Node {
    /// Hands the segment over. The sidecar keeps no descriptor, which would keep it from being freed.
    fn deliver(&mut self, order: &Order, made: Result<Made, String>) {
        let watched = made.and_then(|made| {
            self.watch(made.fd.as_fd(), order.id)
                .map(|()| made)
                .map_err(|error| error.to_string())
        });
        match watched {
            Ok(Made { fd, bytes, huge }) => {
                self.broker.made(order, bytes, huge);
                self.post(
                    order.writer,
                    ToProcess::Segment {
                        handle: order.handle,
                    },
                    [fd],
                );
            }
            Err(problem) => {
                self.failures.raise(problem.clone());
                self.broker.not_made(order, problem);
            }
        }
    }

    pub(super) fn watch(&mut self, memory: BorrowedFd, id: SegmentId) -> io::Result<()> {
        self.watches.insert(self.watcher.watch(memory)?, id);
        Ok(())
    }

    /// Which segment a process has shown. It may be new to this sidecar only while the process presents.
    pub(super) fn identify(
        &mut self,
        process: ProcessId,
        segment: BorrowedFd,
    ) -> Option<SegmentId> {
        let found = pool::recognise(segment)?;
        self.find_or_adopt(segment, |node| node.broker.adopt(process, found))
    }

    pub(super) fn find_or_adopt(
        &mut self,
        memory: BorrowedFd,
        adopt: impl FnOnce(&mut Self) -> Option<SegmentId>,
    ) -> Option<SegmentId> {
        let watch = self
            .watcher
            .watch(memory)
            .map_err(|error| self.failures.raise(error.to_string()))
            .ok()?;
        let id = self.watches.get(&watch).copied().or_else(|| adopt(self));
        match id {
            Some(id) => drop(self.watches.insert(watch, id)),
            None => self.watcher.forget(watch),
        }
        id
    }

    /// Brings the books up to date with the kernel.
    pub(super) fn reap(&mut self) {
        match self.watcher.freed() {
            Ok(freed) => {
                for id in freed.iter().filter_map(|watch| self.watches.remove(watch)) {
                    self.broker.freed(id, Instant::now());
                }
            }
            Err(error) => self
                .failures
                .raise(format!("cannot learn which segments were freed: {error}")),
        }
    }
}
