//! The pieces of SCRAM's messages.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::SaslError;

pub fn text(message: &[u8]) -> Result<&str, SaslError> {
    str::from_utf8(message).map_err(|_| SaslError::Malformed("it is not UTF-8"))
}

/// The values of the attributes with which a message must begin. Any that follow are extensions.
pub fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Result<[&'a str; N], SaslError> {
    let (mut values, mut found) = ([""; N], message.split(','));
    for (value, name) in values.iter_mut().zip(names) {
        let named = found.next().and_then(|attribute| attribute.strip_prefix(name)).filter(|value| !value.is_empty());
        *value = named.ok_or(SaslError::Malformed("an attribute is missing"))?;
    }
    Ok(values)
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

pub fn decode(value: &str) -> Result<Vec<u8>, SaslError> {
    STANDARD.decode(value).map_err(|_| SaslError::Malformed("a value is not base64"))
}

pub fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

pub fn unescape(escaped: &str) -> Result<String, SaslError> {
    let name = escaped.replace("=2C", ",").replace("=3D", "=");
    (escape(&name) == escaped).then_some(name).ok_or(SaslError::Malformed("a name has a stray ="))
}

pub fn nonce() -> String {
    encode(crate::random::<18>())
}
