//! What both ends of a connection need for security: [`tls`], [`sasl`] and [`acl`]. It knows nothing of Kafka's frames.

pub mod acl;
pub mod sasl;
mod secret;
pub mod tls;

pub use secret::{Secret, random};
