//! The store on a simulated disk, one step at a time.

mod damage;
mod power_cuts;
mod rig;
