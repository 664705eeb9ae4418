//! SaslHandshake and SaslAuthenticate. After version 0 of the first, SASL's messages come as bare frames.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use ordlog_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use ordlog_protocol::{ErrorCode, StrBytes};
use ordlog_security::sasl::{Challenge, Verdict};

use super::Client;
use crate::access::User;
use crate::error::Refusal;
use crate::net::{Fault, Outbox};

/// Slows down guessing, as Kafka does.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

pub enum Login {
    UnderWay { challenge: Challenge, is_bare: bool },
    Failed(String),
}

pub async fn handshake(client: &mut Client<'_>, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    let offered = client.line.filter(|_| client.user.is_none()).map_or(&[][..], |(_, it)| &it.mechanisms);
    let names = offered.iter().map(|mechanism| StrBytes::from_static_str(mechanism.name()));
    let response = SaslHandshakeResponse::default().with_mechanisms(names.collect());
    let error = match offered.iter().find(|mechanism| request.mechanism == *mechanism.name()) {
        _ if client.user.is_some() || client.login.is_some() => ErrorCode::IllegalSaslState,
        None => ErrorCode::UnsupportedSaslMechanism,
        Some(&mechanism) => {
            client.login =
                Some(Login::UnderWay { challenge: Challenge::new(mechanism), is_bare: client.version == 0 }.into());
            return response;
        }
    };
    client.login =
        Some(Login::Failed(format!("{error} for {:?}", format!("{:.40}", request.mechanism.as_str()))).into());
    response.with_error_code(error.code())
}

pub async fn authenticate(client: &mut Client<'_>, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default();
    match hear(client, request.auth_bytes).await {
        Ok(answer) => response.with_error_message(None).with_auth_bytes(answer.into()),
        Err(refusal) => response.with_error_code(refusal.code.code()).with_error_message(refusal.text()),
    }
}

/// Until it has logged in, a client is answered here and nowhere else.
pub async fn answer_stranger(client: &mut Client<'_>, frame: Bytes, outbox: &mut Outbox) -> Result<(), Fault> {
    if !matches!(client.login.as_deref(), Some(Login::UnderWay { is_bare: true, .. })) {
        super::answer(client, frame, outbox).await?;
    } else if let Ok(answer) = hear(client, frame).await {
        outbox.buffer.put_u32(answer.len() as u32);
        outbox.buffer.extend(answer);
    }
    match client.login.as_deref() {
        Some(Login::Failed(cause)) => Err(Fault::Login(cause.clone())),
        _ => Ok(()),
    }
}

async fn hear(client: &mut Client<'_>, message: Bytes) -> Result<Vec<u8>, Refusal> {
    let heard = match client.login.take().map(|login| *login) {
        Some(Login::UnderWay { challenge, is_bare }) => check(client, challenge, message).await.map(|it| (it, is_bare)),
        _ => Err(Refusal::new(ErrorCode::IllegalSaslState, "no login is under way")),
    };
    match heard {
        Ok(((Verdict::Continue(challenge), answer), is_bare)) => {
            client.login = Some(Login::UnderWay { challenge, is_bare }.into());
            Ok(answer)
        }
        Ok(((Verdict::Admit(name), answer), _)) => {
            client.user = Some(User::new(&name, client.address.ip(), client.cluster));
            Ok(answer)
        }
        Err(refusal) => {
            client.login = Some(Login::Failed(refusal.message.clone()).into());
            tokio::time::sleep(FAILURE_DELAY).await;
            Err(refusal)
        }
    }
}

/// Hashing a password is slow on purpose, so those take turns, off the network threads.
async fn check(client: &Client<'_>, challenge: Challenge, message: Bytes) -> Result<(Verdict, Vec<u8>), Refusal> {
    let (is_slow, cluster) = (challenge.is_slow(), client.node.cluster.clone());
    let hear =
        move || challenge.hear(&message, |user, hash| cluster.policy().credential(&cluster.settings, user, hash));
    let heard = if is_slow {
        let turn = client.node.logins.clone().acquire_owned().await;
        tokio::task::spawn_blocking(move || (hear(), drop(turn)).0).await.map_err(|_| ErrorCode::UnknownServerError)?
    } else {
        hear()
    };
    heard.map_err(|cause| Refusal::new(ErrorCode::SaslAuthenticationFailed, cause))
}

/// Lets a request through if it is part of a login, or if its user has logged in and still exists.
pub(super) fn check_user(client: &mut Client, is_part_of_login: bool) -> Result<(), Fault> {
    let Some(user) = &client.user else {
        return is_part_of_login.then_some(()).ok_or_else(|| Fault::Login("this listener needs SASL".into()));
    };
    if client.line.is_some_and(|(_, protection)| protection.protocol.has_sasl()) {
        let policy = client.cluster.policy();
        if std::mem::replace(&mut client.vouched_under, policy.version) != policy.version
            && !policy.has_user(&client.cluster.settings, user.name())
        {
            return Err(Fault::Login(format!("user {:?} has been deleted", user.name())));
        }
    }
    Ok(())
}
