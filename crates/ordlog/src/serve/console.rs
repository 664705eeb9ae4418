//! The console beside a broker. It is a client of one listener, and is secured as that one is.

use std::path::PathBuf;

use ordlog_broker::settings::{Protection, SettingError};
use ordlog_broker::{Broker, Settings, StartError};
use ordlog_client::{Config, Hash, Mechanism};
use ordlog_console::{Audience, Console, DEFAULT_ADDRESS, Listener, Readiness, Source, is_public, reachable};
use ordlog_security::tls::{Acceptor, ClientAuth, Pem};

use super::ServeError;

/// It starts before the broker, so that a long recovery is seen to be alive and not ready.
pub fn open(address: Option<&str>, hosts: &[String], settings: &Settings) -> Result<Option<Console>, ServeError> {
    if address.is_some_and(|address| address.eq_ignore_ascii_case("off")) {
        return Ok(None);
    }
    let (_, protection, audience) = choose_listener(settings)?;
    // Probes come without one.
    let client_auth = if needs_certificate(&protection) { ClientAuth::Requested } else { ClientAuth::None };
    let tls = protection.protocol.has_tls().then(|| Acceptor::new(protection.material, client_auth)).transpose();
    let tls = tls.map_err(|cause| StartError::Tls { port: "the console".into(), cause })?;
    let is_guarded = audience == Audience::Nobody || audience != Audience::Anybody && tls.is_some();
    if let Some(address) = address.filter(|address| is_public(address) && !is_guarded && !settings.insecure) {
        return Err(StartError::Exposed(address.into()).into());
    }
    let named = settings.advertised.iter().chain(&settings.listeners).map(|listener| &listener.host);
    let listener =
        Listener::bind(address.unwrap_or(DEFAULT_ADDRESS), hosts.iter().chain(named).cloned().collect(), tls);
    match listener {
        // A second broker on one machine must start without being told where its console goes.
        Err(error) if address.is_none() => {
            tracing::warn!("{error}; there is no console, and --http gives it another address");
            Ok(None)
        }
        listener => Ok(Some(listener?.serve()?)),
    }
}

/// It works whether or not this machine can reach the address that the broker advertises.
pub fn source(settings: &Settings, broker: &Broker) -> Result<Source, SettingError> {
    let (index, protection, audience) = choose_listener(settings)?;
    let (needs_certificate, Protection { protocol, material, .. }) = (needs_certificate(&protection), protection);
    let port = &broker.ports()[index];
    let mut config = Config::new(&port.advertised)
        .address_map(vec![(port.advertised.clone(), reachable(port.address).to_string())])
        .client_id(Some("ordlog.console".into()))
        .security_protocol(protocol);
    let file =
        |pem: Option<Pem>| -> Option<PathBuf> { if let Some(Pem::File(path)) = pem { Some(path) } else { None } };
    if protocol.has_tls() {
        config = config.truststore(file(material.trust));
    }
    // Under SASL a certificate only opens the door, and gives no rights.
    if needs_certificate {
        config = config.keystore(file(material.chain)).key(file(material.key));
    }
    Ok(Source { config, audience, needs_certificate, readiness: Readiness::OwnBroker(Box::new(broker.fault())) })
}

fn needs_certificate(protection: &Protection) -> bool {
    protection.protocol.has_sasl() && protection.client_auth == ClientAuth::Required
}

/// The first with SASL and TLS, or else with SASL, or else with TLS if there are ACLs, or else the first.
fn choose_listener(settings: &Settings) -> Result<(usize, Protection, Audience), SettingError> {
    let all: Vec<_> = settings.listeners.iter().map(|it| settings.protection(&it.name)).collect::<Result<_, _>>()?;
    let rank =
        |index: &usize| (!all[*index].protocol.has_sasl(), !all[*index].protocol.has_tls() && settings.checks_acls());
    let index = (0..all.len()).min_by_key(rank).unwrap_or_default();
    let offered = |mechanism: &Mechanism| all[index].mechanisms.contains(mechanism);
    let audience = match all[index].protocol.has_sasl() {
        // It serves users with either kind of SCRAM.
        true if offered(&Mechanism::Plain) => Audience::Users(vec![Mechanism::Plain]),
        true => Audience::Users(Hash::ALL.map(Mechanism::Scram).into_iter().rev().filter(offered).collect()),
        false if settings.checks_acls() => Audience::Nobody,
        false => Audience::Anybody,
    };
    Ok((index, all[index].clone(), audience))
}
