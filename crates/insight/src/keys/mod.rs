//! Where keys go, how evenly, and what one of them has been through. All of it works in bounded memory.

pub mod lookalike;
pub mod sample;
mod sketches;
mod spread;
mod trace;

pub use spread::{Heavy, Moved, Moves, Salting, Skew, Spread};
pub use trace::{Event, trace};
