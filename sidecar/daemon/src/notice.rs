//! Warnings that a process can cause over and over.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_secs(5);

/// One kind of warning. It is logged at most once in a while, so that no process can flood the log.
#[derive(Default)]
pub struct Notice(Mutex<State>);

#[derive(Default)]
struct State {
    last: Option<String>,
    logged_at: Option<Instant>,
    skipped: u64,
}

impl Notice {
    pub fn raise(&self, text: String) {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if state.logged_at.is_some_and(|at| at.elapsed() < QUIET) {
            state.skipped += 1;
        } else {
            // Part of the text may be a process's own.
            let line: String = text
                .chars()
                .take(1000)
                .map(|c| if c.is_control() { ' ' } else { c })
                .collect();
            match std::mem::take(&mut state.skipped) {
                0 => tracing::warn!("{line}"),
                skipped => tracing::warn!("{line} ({skipped} like this were not logged)"),
            }
            state.logged_at = Some(Instant::now());
        }
        state.last = Some(text);
    }

    pub fn last(&self) -> Option<String> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .last
            .clone()
    }
}
