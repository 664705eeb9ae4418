//! Keeps other web sites from reading the console through a user's browser.
//!
//! Browsers keep sites apart by name, so a site can point a name of its own at this address. The console therefore
//! answers only to names that it knows to be its own.

use std::net::IpAddr;

use hyper::header::HOST;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use crate::http::Refusal;

pub struct Guard {
    hosts: Vec<String>,
}

impl Guard {
    pub fn new(mut hosts: Vec<String>) -> Self {
        hosts.extend(["localhost".into(), rustix::system::uname().nodename().to_string_lossy().into_owned()]);
        Self { hosts }
    }

    pub fn check(&self, headers: &HeaderMap, is_page: bool) -> Result<(), Refusal> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let authority = text(HOST.as_str()).and_then(|host| host.parse::<Authority>().ok());
        let host = authority.as_ref().map_or("", |authority| authority.host().trim_matches(['[', ']']));
        if host.parse::<IpAddr>().is_err() && !self.hosts.iter().any(|known| known.trim().eq_ignore_ascii_case(host)) {
            let cause = format!("the console does not know the name {host:?}: use its IP address, or pass --http-host");
            return Err(Refusal(StatusCode::FORBIDDEN, cause));
        }
        // A link from elsewhere may open the page, which holds no data.
        match text("sec-fetch-site") {
            Some("cross-site" | "same-site") if !is_page => {
                Err(Refusal(StatusCode::FORBIDDEN, "another site cannot read the console".into()))
            }
            _ => Ok(()),
        }
    }
}
