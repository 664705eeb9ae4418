//! The journal, segments and checkpoints of ordlog, over a disk trait.
