//! Listeners, in Kafka's form `PLAINTEXT://host:port`.

use std::net::{IpAddr, Ipv6Addr};

use super::value::items;

/// The host, without brackets, and port of the one listener for clients.
pub(super) fn client_listener(listeners: &str) -> Result<(&str, u16), String> {
    let mut for_clients = items(listeners).filter(|listener| !is_controller(listener));
    let (Some(listener), None) = (for_clients.next(), for_clients.next()) else {
        return Err("expected exactly one listener for clients, such as PLAINTEXT://127.0.0.1:9092".to_owned());
    };
    match listener.split_once("://") {
        Some((name, address)) if name.eq_ignore_ascii_case("PLAINTEXT") => host_and_port(address),
        Some(_) => Err("only a listener named PLAINTEXT is supported, without TLS or SASL".to_owned()),
        None => host_and_port(listener),
    }
}

/// Like [`client_listener`], for an address that clients must be able to dial.
pub(super) fn advertised_listener(listeners: &str) -> Result<(&str, u16), String> {
    let (host, port) = client_listener(listeners)?;
    if host.is_empty() || host.parse().is_ok_and(|address: IpAddr| address.is_unspecified()) || port == 0 {
        return Err("expected the host name or address, and the port, by which clients reach this broker".to_owned());
    }
    Ok((host, port))
}

/// An address that other nodes can dial, in its one spelling.
pub(crate) fn check_peer_address(address: &str) -> Result<String, String> {
    let (host, port) = host_and_port(address)?;
    if host.is_empty()
        || host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
        || port == 0
        || host.len() > 255
    {
        return Err("expected the host name or address, and the port, by which other nodes reach the node".to_owned());
    }
    Ok(join(host, port))
}

pub(super) fn is_controller(listener: &str) -> bool {
    listener.split_once("://").is_some_and(|(name, _)| name.eq_ignore_ascii_case("CONTROLLER"))
}

/// `host:port`, where no host means every interface.
pub(crate) fn join(host: &str, port: impl std::fmt::Display) -> String {
    match host {
        "" => format!("0.0.0.0:{port}"),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

pub(super) fn host_and_port(address: &str) -> Result<(&str, u16), String> {
    let (host, port) = address.rsplit_once(':').ok_or("expected host:port, such as 127.0.0.1:9092")?;
    let port = port.parse().map_err(|_| "expected host:port, with a port from 0 to 65535")?;
    let is_name = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => Ok((inner, port)),
        None if is_name(host) => Ok((host, port)),
        _ => Err("expected a host name, an IPv4 address or an IPv6 address in brackets before the port".to_owned()),
    }
}
