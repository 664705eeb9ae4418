//! Several nodes, each on a runtime of its own, with faults in their disks and between them.

mod links;
mod nodes;

mod catching_up;
mod growth;
mod leaders;
mod membership;
mod simulation;
mod transactions;
