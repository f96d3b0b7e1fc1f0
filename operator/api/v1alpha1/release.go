package v1alpha1

// Release is that of the Go programs, as in the root Cargo.toml.
const Release = "0.1.0"
