use super::credential::{are_equal, client_key, xor};
use super::message::{attributes, decode, encode, escape, nonce, text};
use super::{Credential, Hash, ITERATIONS, SaslError};
use crate::Secret;

/// No channel binding, and no other identity.
const HEADER: &str = "n,,";
/// A broker that asks for more could keep the client busy for minutes.
const MOST_ITERATIONS: u32 = 1 << 20;

/// A client's login, which has sent a message and awaits the answer.
pub struct Login(Stage);

enum Stage {
    Password,
    Token,
    Salt { hash: Hash, password: Secret, nonce: String, first: String },
    Signature(Vec<u8>),
}

impl Login {
    pub fn plain(user: &str, password: &Secret) -> (Self, Vec<u8>) {
        (Self(Stage::Password), format!("\0{user}\0{}", password.expose()).into())
    }

    pub fn scram(hash: Hash, user: &str, password: &Secret) -> (Self, Vec<u8>) {
        Self::scram_with(hash, user, password, nonce())
    }

    pub(super) fn scram_with(hash: Hash, user: &str, password: &Secret, nonce: String) -> (Self, Vec<u8>) {
        let first = format!("n={},r={nonce}", escape(user));
        let message = format!("{HEADER}{first}").into();
        (Self(Stage::Salt { hash, password: password.clone(), nonce, first }), message)
    }

    pub fn bearer(token: &Secret, extensions: &[(String, String)]) -> Result<(Self, Vec<u8>), SaslError> {
        let bearer = ("auth".to_owned(), format!("Bearer {}", token.expose()));
        let pairs: Vec<_> =
            [&bearer].into_iter().chain(extensions).map(|(key, value)| format!("{key}={value}")).collect();
        if pairs.iter().any(|pair| pair.contains(char::is_control)) {
            return Err(SaslError::Malformed("the token or an extension has a control character"));
        }
        Ok((Self(Stage::Token), format!("{HEADER}\x01{}\x01\x01", pairs.join("\x01")).into()))
    }

    /// The next message, or `None` once the login has succeeded.
    pub fn hear(self, answer: &[u8]) -> Result<Option<(Self, Vec<u8>)>, SaslError> {
        match (self.0, text(answer)?) {
            (Stage::Password, _) | (Stage::Token, "") => Ok(None),
            (Stage::Token, refusal) => {
                Err(SaslError::TokenRefused(format!("{:.200}", refusal.escape_debug().to_string())))
            }
            (Stage::Salt { hash, password, nonce, first }, challenge) => {
                let [both_nonces, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
                let iterations =
                    iterations.parse().ok().filter(|count| (*ITERATIONS.start()..=MOST_ITERATIONS).contains(count));
                let iterations = iterations.ok_or(SaslError::Malformed("the count of iterations is out of range"))?;
                if !both_nonces.starts_with(&nonce) {
                    return Err(SaslError::Impostor);
                }
                let salt = decode(salt)?;
                let salted = hash.salt_password(password.expose().as_bytes(), &salt, iterations);
                let credential = Credential::from_salted(hash, &salted, salt, iterations);
                let last = format!("c={},r={both_nonces}", encode(HEADER));
                let sign = |key| hash.mac(key, format!("{first},{challenge},{last}").as_bytes());
                let proof = encode(xor(&client_key(hash, &salted), &sign(&credential.stored_key)));
                Ok(Some((Self(Stage::Signature(sign(&credential.server_key))), format!("{last},p={proof}").into())))
            }
            (Stage::Signature(expected), answer) => match attributes(answer, ["v="]) {
                Ok([signature]) if are_equal(&decode(signature)?, &expected) => Ok(None),
                _ => Err(SaslError::Impostor),
            },
        }
    }
}
