"""`memlane bench telemetry`: what counting and exporting cost a call."""
