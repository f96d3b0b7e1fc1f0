//! Large calls between processes through shared memory.
