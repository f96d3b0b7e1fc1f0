"""`memlane bench tuner`: the tuner on real traffic, beside an exhaustive search."""
