"""The fault campaign. docs/fault-testing.md says what it does and checks."""
