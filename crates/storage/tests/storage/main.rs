#![allow(clippy::unwrap_used)]

mod damage;
mod producers;
