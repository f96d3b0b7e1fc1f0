//! Link options of the shared library.

fn main() {
    // The ABI only grows, so this number never changes.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmemlane.so.1");
    // The SDK's threads and fork handlers outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
