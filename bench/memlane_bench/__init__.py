"""Benchmarks of memlane beside its peers. `memlane bench` runs them."""
