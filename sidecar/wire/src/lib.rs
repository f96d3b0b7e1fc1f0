//! Segments, rings and messages shared between memlane processes.
