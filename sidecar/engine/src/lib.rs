//! Memory operations on the best engine a node has.
