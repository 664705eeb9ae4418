//! What a broker keeps in place of a password.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::str::FromStr;

use aws_lc_rs::{constant_time, digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::{Mechanism, SaslError};

/// What Kafka allows.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// Its number in Kafka's requests.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn with_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.code() == code)
    }

    pub fn size(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    /// The slow step, from which all keys follow.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = [pbkdf2::PBKDF2_HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA512][self as usize];
        let mut salted = vec![0; self.size()];
        pbkdf2::derive(algorithm, NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN), salt, password, &mut salted);
        salted
    }

    pub fn mac(self, key: &[u8], text: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), text).as_ref().to_vec()
    }

    pub(super) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }

    fn algorithm(self) -> hmac::Algorithm {
        [hmac::HMAC_SHA256, hmac::HMAC_SHA512][self as usize]
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Hash,
    pub iterations: u32,
    pub(super) salt: Vec<u8>,
    pub(super) stored_key: Vec<u8>,
    pub(super) server_key: Vec<u8>,
}

impl Credential {
    pub fn new(hash: Hash, password: &str) -> Self {
        let (salt, iterations) = (crate::random::<24>().to_vec(), *ITERATIONS.start());
        Self::from_salted(hash, &hash.salt_password(password.as_bytes(), &salt, iterations), salt, iterations)
    }

    pub fn from_salted(hash: Hash, salted_password: &[u8], salt: Vec<u8>, iterations: u32) -> Self {
        let stored_key = hash.digest(&client_key(hash, salted_password));
        Self { hash, iterations, salt, stored_key, server_key: hash.mac(salted_password, b"Server Key") }
    }

    pub(super) fn has_client_key(&self, key: &[u8]) -> bool {
        are_equal(&self.hash.digest(key), &self.stored_key)
    }

    /// One line for a settings file, in PostgreSQL's layout.
    pub fn encode(&self) -> String {
        let [salt, stored, server] = [&self.salt, &self.stored_key, &self.server_key].map(|it| STANDARD.encode(it));
        format!("{}${}:{salt}${stored}:{server}", Mechanism::Scram(self.hash), self.iterations)
    }
}

impl FromStr for Credential {
    type Err = SaslError;

    fn from_str(text: &str) -> Result<Self, SaslError> {
        let parse = || {
            let [name, iterations, salt, stored, server] = *text.split(['$', ':']).collect::<Vec<_>>() else {
                return None;
            };
            let Ok(Mechanism::Scram(hash)) = name.parse() else { return None };
            let key = |text| STANDARD.decode(text).ok().filter(|key| key.len() == hash.size());
            let iterations = iterations.parse().ok().filter(|count| ITERATIONS.contains(count))?;
            let salt = STANDARD.decode(salt).ok()?;
            Some(Self { hash, iterations, salt, stored_key: key(stored)?, server_key: key(server)? })
        };
        parse().ok_or(SaslError::Malformed("it is not a stored credential"))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} with {} iterations", Mechanism::Scram(self.hash), self.iterations)
    }
}

pub(super) fn client_key(hash: Hash, salted_password: &[u8]) -> Vec<u8> {
    hash.mac(salted_password, b"Client Key")
}

pub(super) fn are_equal(one: &[u8], other: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(one, other).is_ok()
}

pub(super) fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(one, other)| one ^ other).collect()
}
