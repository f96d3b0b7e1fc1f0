//! The per-node daemon that owns memlane's memory and brokers its channels.
