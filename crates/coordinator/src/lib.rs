//! Consumer groups and their offsets for ordlog, as state machines without clocks or I/O.
