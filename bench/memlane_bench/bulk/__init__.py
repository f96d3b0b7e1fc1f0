"""`memlane bench bulk`: bulk operations, streaming delivery and the preload library."""
