//! Kafka's wire format: frames, record batches and their codecs. It knows nothing of sockets, files or async.
//!
//! Messages come from the `kafka-protocol` crate, decoded through [`frame`], which bounds what they may allocate.

pub mod batch;
pub mod compression;
pub mod extension;
pub mod frame;
pub mod keys;
pub mod varint;

pub use kafka_protocol::error::ResponseError as ErrorCode;
pub use kafka_protocol::messages;
pub use kafka_protocol::protocol::buf::ByteBufMut;
pub use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, StrBytes, VersionRange};
