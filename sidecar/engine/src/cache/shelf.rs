//! The entries that an access can find, and which of them goes first under pressure.

use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Block, Entry, Outcome};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key {
    start: usize,
    len: usize,
    node: u32,
}

impl Key {
    #[inline]
    pub fn of(block: &Block, node: u32) -> Self {
        Self {
            start: block.addresses().start,
            len: block.len(),
            node,
        }
    }
}

impl Hash for Key {
    /// One word, because hashing is most of the cost of a hit.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.start ^ self.len.reverse_bits() ^ self.node as usize);
    }
}

#[derive(Default)]
pub(super) struct Shelf {
    entries: HashMap<Key, Entry>,
    /// The same keys, oldest first. One that was found since its last turn gets another.
    order: VecDeque<Key>,
    bytes: usize,
}

impl Shelf {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Entry> {
        let entry = self.entries.get(key)?;
        entry.mark_found();
        Some(entry.clone())
    }

    pub fn insert(&mut self, entry: Entry) {
        let key = Key::of(entry.source(), entry.node());
        self.bytes += key.len;
        self.order.push_back(key);
        self.entries.insert(key, entry);
    }

    /// Takes the entry of `outcome`, and not one that has replaced it.
    pub fn remove(&mut self, key: &Key, outcome: &Arc<Outcome>) -> Option<Entry> {
        (self.entries.get(key)).filter(|found| Arc::ptr_eq(found.outcome(), outcome))?;
        let at = self.order.iter().rposition(|other| other == key)?;
        self.order.remove(at);
        self.forget(key)
    }

    pub fn take(&mut self, chosen: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let taken = self.entries.extract_if(|_, entry| chosen(entry));
        let taken: Vec<Entry> = taken.map(|(_, entry)| entry).collect();
        self.bytes -= (taken.iter().map(|entry| entry.source().len())).sum::<usize>();
        self.order.retain(|key| self.entries.contains_key(key));
        taken
    }

    pub fn clear(&mut self) -> Vec<Entry> {
        self.take(|_| true)
    }

    /// Takes the unheld entry, on `node` if one is given, that has gone longest without being found.
    pub fn evict(&mut self, node: Option<u32>) -> Option<Entry> {
        for _ in 0..2 * self.order.len() {
            let key = self.order.pop_front()?;
            let entry = &self.entries[&key];
            if node.is_none_or(|node| node == key.node) && entry.is_unheld() && !entry.take_found()
            {
                return self.forget(&key);
            }
            self.order.push_back(key);
        }
        None
    }

    /// Evicts until at most `bytes` are left. False if entries in use are in the way.
    pub fn shrink_to(&mut self, bytes: usize, evicted: &mut Vec<Entry>) -> bool {
        while self.bytes > bytes {
            let Some(entry) = self.evict(None) else {
                return false;
            };
            evicted.push(entry);
        }
        true
    }

    fn forget(&mut self, key: &Key) -> Option<Entry> {
        self.bytes -= key.len;
        self.entries.remove(key)
    }
}
