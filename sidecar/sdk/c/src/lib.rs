//! The C ABI over the Rust SDK. cbindgen turns these modules, in this order, into `include/memlane.h`,
//! so the comments on exported items are written for C programmers.
//!
//! A handle arrives as `Option<&T>` or `Option<Box<T>>`, which leaves only NULL to check. Every
//! function body runs inside one of the guards in [`error`].

#![expect(non_camel_case_types, reason = "types have their names in C")]

mod error;

mod options;

mod value;

mod array;

mod dlpack;

mod message;

mod client;

mod call;

mod server;

mod log;

mod abi;
mod dtype;
#[cfg(test)]
mod header;
mod tree;

use std::ffi::c_char;

/// The release of the library in use, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn memlane_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
