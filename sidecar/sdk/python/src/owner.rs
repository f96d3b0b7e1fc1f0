//! References to Python objects that any thread can let go of.
//!
//! PyO3 defers such drops too, but under a lock that a `fork` could leave held in the child.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pyo3::prelude::*;

/// The references that were let go of, as a list that is only ever pushed to or taken whole.
static DROPPED: AtomicPtr<Node> = AtomicPtr::new(ptr::null_mut());

struct Node {
    object: Py<PyAny>,
    next: *mut Node,
}

/// Keeps an object alive. Dropping it takes no lock, and the next [`release_dropped`] does the rest.
pub struct Owner(NonNull<Node>);

// SAFETY: an owner is the only way to its node, whose object is touched only under the GIL.
unsafe impl Send for Owner {}

impl Owner {
    #[inline]
    pub fn of<T>(object: &Bound<'_, T>) -> Self {
        let object = object.as_any().clone().unbind();
        Self(
            Box::leak(Box::new(Node {
                object,
                next: ptr::null_mut(),
            }))
            .into(),
        )
    }
}

impl Drop for Owner {
    #[inline]
    fn drop(&mut self) {
        let node = self.0.as_ptr();
        let _ = DROPPED.fetch_update(Release, Relaxed, |head| {
            // SAFETY: the node is this owner's alone until the exchange succeeds.
            unsafe { (*node).next = head };
            Some(node)
        });
    }
}

#[inline]
pub fn release_dropped(py: Python<'_>) {
    let mut next = DROPPED.swap(ptr::null_mut(), Acquire);
    while !next.is_null() {
        // SAFETY: each node came from a box, and the swap made the whole list this thread's.
        let node = unsafe { Box::from_raw(next) };
        next = node.next;
        node.object.drop_ref(py);
    }
}
