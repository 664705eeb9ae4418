//! Listeners, in Kafka's form `NAME://host:port`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::Settings;
use super::value::items;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In capitals. `listener.security.protocol.map` gives its protocol, unless it is a protocol's name.
    pub name: String,
    /// Without brackets.
    pub host: String,
    /// 0 picks a free one.
    pub port: u16,
}

impl Listener {
    pub fn address(&self) -> String {
        join(&self.host, self.port)
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}{}", self.name, if self.name.is_empty() { "" } else { "://" }, self.address())
    }
}

impl Settings {
    /// What clients of a listener are told to connect to, if that is set. One without a name is for the first.
    pub fn advertised_for(&self, listener: &Listener) -> Option<&Listener> {
        let is_first = self.listeners.first().is_some_and(|first| first.name == listener.name);
        self.advertised.iter().find(|it| it.name == listener.name || is_first && it.name.is_empty())
    }

    /// Moves every listener to a free port of this machine.
    pub(crate) fn listen_anywhere_here(&mut self) {
        self.listeners.iter_mut().for_each(|listener| (listener.host, listener.port) = ("127.0.0.1".into(), 0));
    }
}

/// The listeners for clients. One that is given without a name gets `unnamed`.
pub(super) fn client_listeners(text: &str, unnamed: &str) -> Result<Vec<Listener>, String> {
    let mut listeners = Vec::<Listener>::new();
    for item in items(text).filter(|listener| !is_controller(listener)) {
        let (name, address) = item.split_once("://").unwrap_or((unnamed, item));
        let ((host, port), name) = (host_and_port(address)?, name.to_ascii_uppercase());
        if listeners.iter().any(|other| other.name == name) {
            return Err("each listener needs a name of its own, as in INSIDE://:9092,OUTSIDE://:9094".to_owned());
        }
        listeners.push(Listener { name, host: if host.is_empty() { "0.0.0.0" } else { host }.into(), port });
    }
    if listeners.is_empty() {
        return Err("expected a listener for clients, such as PLAINTEXT://127.0.0.1:9092".to_owned());
    }
    Ok(listeners)
}

/// Like [`client_listeners`], for addresses that clients must be able to dial.
pub(super) fn advertised_listeners(text: &str) -> Result<Vec<Listener>, String> {
    let listeners = client_listeners(text, "")?;
    if listeners.iter().any(|it| it.host.parse().is_ok_and(|host: IpAddr| host.is_unspecified()) || it.port == 0) {
        return Err("expected the host name or address, and the port, by which clients reach this broker".to_owned());
    }
    Ok(listeners)
}

pub(super) fn show(listeners: &[Listener]) -> Option<String> {
    (!listeners.is_empty()).then(|| listeners.iter().map(Listener::to_string).collect::<Vec<_>>().join(","))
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
