//! Whether a pod may have more memory: its quota, its share of the pool, and who is asked to make room.

use std::collections::{BTreeMap, BTreeSet};

use memlane_wire::control::{NoRoom, Shortage, ToProcess};

use super::ledger::{Entry, Scope};
use super::{Broker, PodKey, ProcessId};
use crate::api::Account;
use crate::limits::Share;
use crate::quantity::Quantity;

/// A request for memory, with its payer known.
pub(super) struct Claim<'a> {
    pub writer: ProcessId,
    pub account: Account,
    pub payer: &'a PodKey,
    /// The payer's name, for people.
    pub pod: &'a str,
    pub quota: u64,
    pub asked: Quantity,
    /// `asked`, in whole grains.
    pub needed: u64,
}

/// Who is asked for their empty segments after a refusal.
pub(super) enum Relief {
    Nobody,
    /// Those who write for the payer: in one account, or in all.
    Payer(Option<Account>),
    Everyone,
}

/// The pool as one claim sees it. The first three add up to what is in use.
#[derive(Default)]
struct Holdings {
    pod: u64,
    rest_of_namespace: u64,
    other_namespaces: u64,
    /// Of the pod's: what is in the claim's account, and what the writer itself maps of that.
    account: u64,
    writer: u64,
    /// Of the pod's: what no one else will let go.
    stuck: u64,
}

impl Broker {
    /// How many bytes the claim may be given, which is at least what it needs.
    pub(super) fn room_for(&self, claim: &Claim<'_>) -> Result<u64, (NoRoom, Relief)> {
        let refusal = |shortage, own_fault, message| NoRoom {
            shortage,
            own_fault,
            message,
        };
        if let Some(message) = self.why_it_never_fits(claim) {
            return Err((refusal(Shortage::TooLarge, false, message), Relief::Nobody));
        }
        let &Claim {
            account,
            pod,
            quota,
            asked,
            needed,
            ..
        } = claim;
        let held = self.holdings(claim);
        let quota_room = quota.saturating_sub(held.account);
        if needed > quota_room {
            let message = format!(
                "no room for {asked}: {pod} has {} of {account}, and its quota is {}; drop views and \
                 collect results sooner, or raise memory.quota in its policy",
                Quantity(held.account),
                Quantity(quota)
            );
            let no_room = refusal(Shortage::Quota, held.writer + needed > quota, message);
            return Err((no_room, Relief::Payer(Some(account))));
        }
        let ceiling = self.ceiling(held.other_namespaces, held.rest_of_namespace);
        let pool_room = ceiling.saturating_sub(held.pod);
        if needed <= pool_room {
            return Ok(quota_room.min(pool_room));
        }

        let others = held.other_namespaces + held.rest_of_namespace;
        let is_full = others + held.pod + needed > self.pool_limit;
        let [used, own, pool] = [others + held.pod, held.pod, self.pool_limit].map(Quantity);
        let message = if is_full {
            format!(
                "no room for {asked}: {used} of the node's pool of {pool} is in use; `memlane status` \
                 shows who holds it, and the sidecar's --memory raises it"
            )
        } else {
            format!(
                "no room for {asked}: {pod} has {own} of the node's pool of {pool}, and its share of \
                 what others leave is {}; hold less, or raise the sidecar's --memory or --share",
                whole_mebibytes(ceiling)
            )
        };
        // A share that the caller has filled by itself is its quota by another name: no one else
        // can make room.
        let own_fault = held.stuck + needed > self.ceiling(0, 0);
        let shortage = match own_fault {
            true => Shortage::Quota,
            false => Shortage::Pool,
        };
        // A hoarder that keeps asking must not make the others give up their segments between calls.
        let relief = match !own_fault && (is_full || held.pod < others) {
            true => Relief::Everyone,
            false => Relief::Payer(None),
        };
        Err((refusal(shortage, own_fault, message), relief))
    }

    pub(super) fn trim(&mut self, payer: &PodKey, relief: &Relief) {
        let mut whole = BTreeSet::new();
        let mut by_channel: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for entry in self.ledger.entries() {
            let Some(writer) = entry.writer else {
                continue;
            };
            match relief {
                Relief::Nobody => return,
                Relief::Everyone => drop(whole.insert(writer)),
                Relief::Payer(account)
                    if account.is_some_and(|account| account != entry.account)
                        || !self.debtors(entry).contains(payer) => {}
                // A server or the relay also writes for other pods, whose segments are left alone.
                Relief::Payer(_) => match entry.scope {
                    Scope::Channel(id) => drop(by_channel.entry(writer).or_default().insert(id)),
                    _ => drop(whole.insert(writer)),
                },
            }
        }
        for writer in whole {
            self.send(writer, ToProcess::Trim);
        }
        for (writer, channels) in by_channel {
            self.send(writer, ToProcess::TrimChannels { channels });
        }
    }

    /// The most that a pod may hold: a share of what is left of its namespace's share.
    fn ceiling(&self, other_namespaces: u64, rest_of_namespace: u64) -> u64 {
        let namespace = self.share.of(self.pool_limit, other_namespaces);
        self.share.of(namespace, rest_of_namespace)
    }

    fn why_it_never_fits(&self, claim: &Claim<'_>) -> Option<String> {
        let &Claim {
            account,
            pod,
            asked,
            needed,
            ..
        } = claim;
        if needed > claim.quota {
            return Some(format!(
                "{asked} of {account} is more than the quota of {} for {pod}; send less at once, or \
                 raise memory.quota in its policy",
                Quantity(claim.quota)
            ));
        }
        let most = self.ceiling(0, 0);
        let is_snapshot = claim.writer == ProcessId::RELAY && account != Account::Replies;
        let subject = if needed > most {
            format!("{asked} is")
        } else if is_snapshot && needed > most / 2 {
            format!("isolated delivery holds {asked} twice over, which is")
        } else {
            return None;
        };
        let pool = Quantity(self.pool_limit);
        Some(if self.share == Share::WHOLE {
            format!(
                "{subject} more than the node's whole pool of {pool}; send less at once, or raise the \
                 sidecar's --memory"
            )
        } else {
            format!(
                "{subject} more than the {} that one pod may hold of the node's pool of {pool}; send \
                 less at once, or raise the sidecar's --memory or --share",
                whole_mebibytes(most)
            )
        })
    }

    fn holdings(&self, claim: &Claim<'_>) -> Holdings {
        let mut held = Holdings::default();
        let is_neighbour = |pod: &PodKey| pod.namespace == claim.payer.namespace;
        for entry in self.ledger.entries() {
            let debtors = self.debtors(entry);
            if debtors.contains(claim.payer) {
                held.add_own(entry, claim);
            } else if debtors.iter().copied().any(is_neighbour)
                // Otherwise a namespace could shed its charges by disconnecting its pods.
                || (debtors.is_empty() && is_neighbour(&entry.payer))
            {
                held.rest_of_namespace += entry.bytes;
            } else {
                held.other_namespaces += entry.bytes;
            }
        }
        held
    }
}

impl Holdings {
    fn add_own(&mut self, entry: &Entry, claim: &Claim<'_>) {
        let is_mapped = entry.is_held_by(claim.writer);
        self.pod += entry.bytes;
        if entry.account == claim.account {
            self.account += entry.bytes;
            self.writer += if is_mapped { entry.bytes } else { 0 };
        }
        let is_stuck = match entry.account {
            Account::Requests if claim.account == Account::Requests => is_mapped,
            // These are the receiver's to let go.
            Account::RequestSnapshots => false,
            _ => true,
        };
        self.stuck += if is_stuck { entry.bytes } else { 0 };
    }
}

fn whole_mebibytes(bytes: u64) -> Quantity {
    Quantity(bytes >> 20 << 20)
}
