//! SASL, as exchanges of messages without I/O: [`Login`] is the client's side, and [`Challenge`] the broker's.
//!
//! SCRAM is written here because Kafka's differs from the RFC's: passwords are not normalised, and older librdkafka
//! repeats its nonce.

mod client;
mod credential;
mod message;
mod server;

use std::fmt;
use std::str::FromStr;

pub use client::Login;
pub use credential::{Credential, Hash, ITERATIONS};
pub use server::{Challenge, Verdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
}

impl Mechanism {
    pub const ALL: [Self; 4] = [Self::Scram(Hash::Sha512), Self::Scram(Hash::Sha256), Self::Plain, Self::OAuthBearer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

impl FromStr for Mechanism {
    type Err = SaslError;

    fn from_str(name: &str) -> Result<Self, SaslError> {
        Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name)).ok_or(SaslError::UnknownMechanism)
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// Kafka's `security.protocol`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SecurityProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    pub const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn name(self) -> &'static str {
        ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// None of these quotes a message, which may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("the SASL mechanism is not supported")]
    UnknownMechanism,
    #[error("a SASL message is malformed: {0}")]
    Malformed(&'static str),
    #[error("the user's name or password is wrong")]
    WrongPassword,
    #[error("the broker could not prove that it knows the password")]
    Impostor,
    #[error("the broker refused the token: {0}")]
    TokenRefused(String),
}
