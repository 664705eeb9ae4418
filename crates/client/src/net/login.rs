//! SASL over a connection that has just been opened.

use std::time::Duration;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ordlog_security::sasl::Login;

use super::{Connection, text};
use crate::config::Proof;
use crate::{Error, Result};

/// Gives the time for which the login lasts, if the broker limits it.
pub async fn log_in(connection: &Connection, proof: &Proof) -> Result<Option<Duration>> {
    let (address, mechanism) = (connection.address(), proof.mechanism());
    let failed = |cause: String| Error::Authentication { address: address.clone(), cause };
    let (mut login, mut message) = match proof {
        Proof::Password { scram: Some(hash), user, password } => Login::scram(*hash, user, password),
        Proof::Password { scram: None, user, password } => Login::plain(user, password),
        Proof::Token(source) => {
            // The source may be back soon.
            let unavailable =
                |cause| Error::Connection { address: address.clone(), cause: format!("no token: {cause}") };
            let token = source.0().await.map_err(unavailable)?;
            Login::bearer(&token.value.expose().trim().into(), &token.extensions)
                .map_err(|cause| failed(cause.to_string()))?
        }
    };
    let offer = connection.call(&SaslHandshakeRequest::default().with_mechanism(text(mechanism.name()))).await?;
    match ErrorCode::try_from_code(offer.error_code) {
        None => {}
        Some(ErrorCode::UnsupportedSaslMechanism) => {
            let offered: Vec<_> = offer.mechanisms.iter().map(|name| name.as_str()).collect();
            return Err(failed(format!("it offers {}, and not {mechanism}: set sasl.mechanism", offered.join(", "))));
        }
        Some(_) => return Err(failed("its listener has no SASL: check security.protocol".into())),
    }
    loop {
        let answer = connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
        if let Some(code) = ErrorCode::try_from_code(answer.error_code) {
            return Err(failed(answer.error_message.map_or(code.to_string(), |message| message.to_string())));
        }
        match login.hear(&answer.auth_bytes).map_err(|cause| failed(cause.to_string()))? {
            Some(next) => (login, message) = next,
            None => {
                return Ok(u64::try_from(answer.session_lifetime_ms)
                    .ok()
                    .filter(|&ms| ms > 0)
                    .map(Duration::from_millis));
            }
        }
    }
}
