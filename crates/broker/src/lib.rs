//! A durable Kafka-compatible broker that also runs inside your tests.
pub mod settings;
