//! The command line's modules, at the paths by which they name each other.

// The binary uses more of them than the fuzzer does.
#![allow(dead_code)]

#[path = "../../../crates/ordlog/src/client/input/cells.rs"]
pub mod cells;
#[path = "../../../crates/ordlog/src/client/input/csv.rs"]
pub mod csv;
#[path = "../../../crates/ordlog/src/client/envelope.rs"]
pub mod envelope;
#[path = "../../../crates/ordlog/src/client/escapes.rs"]
pub mod escapes;
#[path = "../../../crates/ordlog/src/client/input/formats.rs"]
pub mod formats;
#[path = "../../../crates/ordlog/src/client/consume/layout.rs"]
pub mod layout;
#[path = "../../../crates/ordlog/src/client/input/lines.rs"]
pub mod lines;
#[path = "../../../crates/ordlog/src/client/input/rows.rs"]
pub mod rows;
#[path = "../../../crates/ordlog/src/client/sink/statement.rs"]
pub mod statement;
#[path = "../../../crates/ordlog/src/client/input/template.rs"]
pub mod template;

pub mod output {
    pub fn note(_: impl std::fmt::Display) {}

    pub fn counted(count: usize, noun: &str) -> String {
        format!("{count} {noun}")
    }
}
