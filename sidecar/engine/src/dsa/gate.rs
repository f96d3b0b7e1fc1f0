//! A value that many threads use without a lock, and that one thread can take away.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

const OPEN: usize = 1;
/// Someone is putting the value in or taking it out.
const CHANGING: usize = 2;
const USER: usize = 4;

pub(super) struct Gate<T> {
    state: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: users share `&T`, and the value changes only while there is none.
unsafe impl<T: Send + Sync> Sync for Gate<T> {}

pub(super) struct Pass<'a, T>(&'a Gate<T>);

impl<T> Gate<T> {
    pub fn closed() -> Self {
        Self {
            state: AtomicUsize::new(0),
            value: UnsafeCell::new(None),
        }
    }

    /// Never waits.
    pub fn enter(&self) -> Option<Pass<'_, T>> {
        let admit = |state| (state & OPEN != 0).then_some(state + USER);
        self.state
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, admit)
            .ok()?;
        Some(Pass(self))
    }

    /// # Panics
    /// Unless the gate is closed.
    pub fn open(&self, value: T) {
        let claimed =
            self.state
                .compare_exchange(0, CHANGING, Ordering::Acquire, Ordering::Relaxed);
        assert!(claimed.is_ok(), "the gate is in use");
        // SAFETY: CHANGING keeps everyone else out.
        unsafe { *self.value.get() = Some(value) };
        self.state.store(OPEN, Ordering::Release);
    }

    /// Turns new users away, waits for the present ones, and returns the value if it was open.
    pub fn close(&self) -> Option<T> {
        let shut = |state| (state & OPEN != 0).then_some(state ^ (OPEN | CHANGING));
        self.state
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, shut)
            .ok()?;
        while self.state.load(Ordering::Acquire) != CHANGING {
            std::thread::sleep(Duration::from_micros(100));
        }
        // SAFETY: the last user has left, and CHANGING keeps everyone else out.
        let value = unsafe { (*self.value.get()).take() };
        self.state.store(0, Ordering::Release);
        value
    }
}

impl<T> Deref for Pass<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the value does not change while a pass exists.
        unsafe { &*self.0.value.get() }
            .as_ref()
            .expect("an open gate has a value")
    }
}

impl<T> Drop for Pass<'_, T> {
    fn drop(&mut self) {
        self.0.state.fetch_sub(USER, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_turns_new_users_away_and_waits_for_the_present_one() {
        let gate = Gate::closed();
        assert!(gate.enter().is_none());
        gate.open(7);
        let pass = gate.enter().unwrap();
        std::thread::scope(|scope| {
            let closer = scope.spawn(|| gate.close());
            while gate.enter().is_some() {
                std::thread::yield_now();
            }
            assert!(!closer.is_finished());
            assert_eq!(*pass, 7);
            drop(pass);
            assert_eq!(closer.join().unwrap(), Some(7));
        });
        assert_eq!(gate.close(), None);
        gate.open(8);
        assert_eq!(*gate.enter().unwrap(), 8);
    }
}
