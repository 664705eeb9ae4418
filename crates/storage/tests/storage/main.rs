#![allow(clippy::unwrap_used)]

mod producers;
