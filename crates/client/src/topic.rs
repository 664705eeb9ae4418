//! Topics, and the formats of their keys and values.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A topic's name, with the [`Format`] of its keys and of its values.
///
/// ```
/// use ordlog_client::{Json, Topic};
///
/// let balances = Topic::<String, Option<i64>>::new("balances"); // `None` is a tombstone
/// let audit = Topic::<(), Json<Vec<String>>>::new("audit"); // no keys
/// assert_eq!((balances.name(), audit.name()), ("balances", "audit"));
/// ```
pub struct Topic<K = Raw, V = Raw> {
    pub(crate) name: Arc<str>,
    formats: Formats<K, V>,
}

pub(crate) type Formats<K, V> = PhantomData<fn() -> (K, V)>;

impl<K, V> Topic<K, V> {
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), formats: PhantomData }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn partition(&self, partition: i32) -> TopicPartition {
        TopicPartition::new(self.name.clone(), partition)
    }
}

impl<K, V> Clone for Topic<K, V> {
    fn clone(&self) -> Self {
        Self::new(self.name.clone())
    }
}

impl<K, V> fmt::Debug for Topic<K, V> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(out)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}[{}]", self.topic, self.partition)
    }
}

pub type FormatError = Box<dyn std::error::Error + Send + Sync>;

/// How a key or a value becomes bytes and back. `None` is Kafka's null, which differs from no bytes.
///
/// | format | send | receive | bytes |
/// |---|---|---|---|
/// | [`Bytes`] | `&[u8]` | `&[u8]` | as they are |
/// | [`String`] | `&str` | `&str` | UTF-8 |
/// | `i16`, `i32`, `i64` | the number | the number | big-endian, as in Java |
/// | [`Json<T>`] | `&T` | `T` | JSON |
/// | `Option<F>` | an option | an option | null for `None` |
/// | `()` | `()` | `()` | null |
pub trait Format: 'static {
    type Input<'a>;
    type Encoded<'a>: AsRef<[u8]> + Send + Sync;
    type Output<'a>;

    fn encode(input: Self::Input<'_>) -> Result<Option<Self::Encoded<'_>>, FormatError>;
    fn decode(bytes: Option<&[u8]>) -> Result<Self::Output<'_>, FormatError>;
}

/// Any bytes, or null.
pub type Raw = Option<Bytes>;

fn required(bytes: Option<&[u8]>) -> Result<&[u8], FormatError> {
    bytes.ok_or_else(|| "it is null, which only an Option format accepts".into())
}

impl Format for Bytes {
    type Input<'a> = &'a [u8];
    type Encoded<'a> = &'a [u8];
    type Output<'a> = &'a [u8];

    #[inline]
    fn encode(input: Self::Input<'_>) -> Result<Option<Self::Encoded<'_>>, FormatError> {
        Ok(Some(input))
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<&[u8], FormatError> {
        required(bytes)
    }
}

impl Format for String {
    type Input<'a> = &'a str;
    type Encoded<'a> = &'a str;
    type Output<'a> = &'a str;

    #[inline]
    fn encode(input: Self::Input<'_>) -> Result<Option<Self::Encoded<'_>>, FormatError> {
        Ok(Some(input))
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<&str, FormatError> {
        Ok(str::from_utf8(required(bytes)?)?)
    }
}

macro_rules! big_endian {
    ($($integer:ty),*) => {$(
        impl Format for $integer {
            type Input<'a> = Self;
            type Encoded<'a> = [u8; size_of::<Self>()];
            type Output<'a> = Self;

            #[inline]
            fn encode(input: Self::Input<'_>) -> Result<Option<Self::Encoded<'_>>, FormatError> {
                Ok(Some(input.to_be_bytes()))
            }

            #[inline]
            fn decode(bytes: Option<&[u8]>) -> Result<Self, FormatError> {
                let bytes = required(bytes)?;
                let wrong = |_| format!("an {} has {} bytes, not {}", stringify!($integer), size_of::<Self>(), bytes.len());
                Ok(Self::from_be_bytes(bytes.try_into().map_err(wrong)?))
            }
        }
    )*};
}

big_endian!(i16, i32, i64);

/// A `T` as JSON. As a key, mind that two objects whose fields differ in order are different keys.
pub struct Json<T>(PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned + 'static> Format for Json<T> {
    type Input<'a> = &'a T;
    type Encoded<'a> = Vec<u8>;
    type Output<'a> = T;

    fn encode(input: Self::Input<'_>) -> Result<Option<Self::Encoded<'_>>, FormatError> {
        Ok(Some(serde_json::to_vec(input)?))
    }

    fn decode(bytes: Option<&[u8]>) -> Result<T, FormatError> {
        Ok(serde_json::from_slice(required(bytes)?)?)
    }
}

impl<F: Format> Format for Option<F> {
    type Input<'a> = Option<F::Input<'a>>;
    type Encoded<'a> = F::Encoded<'a>;
    type Output<'a> = Option<F::Output<'a>>;

    #[inline]
    fn encode(input: Self::Input<'_>) -> Result<Option<Self::Encoded<'_>>, FormatError> {
        input.map_or(Ok(None), F::encode)
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self::Output<'_>, FormatError> {
        bytes.map(|bytes| F::decode(Some(bytes))).transpose()
    }
}

impl Format for () {
    type Input<'a> = ();
    type Encoded<'a> = [u8; 0];
    type Output<'a> = ();

    fn encode((): Self::Input<'_>) -> Result<Option<Self::Encoded<'_>>, FormatError> {
        Ok(None)
    }

    fn decode(_: Option<&[u8]>) -> Result<(), FormatError> {
        Ok(())
    }
}
