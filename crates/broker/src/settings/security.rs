//! The settings for TLS, SASL and ACLs. Those of a listener can be given for it alone, after `listener.name.NAME.`.

use ordlog_security::sasl::{Credential, Hash, Mechanism, SecurityProtocol};
use ordlog_security::tls::{ClientAuth, Material, Pem, PrincipalRules};

use super::broker::BrokerSetting;
use super::value::{Kind, is_true, items};
use super::{SettingError, Settings};

const FOR_ONE_LISTENER: &str = "listener.name.";
/// Stands for the port between nodes where a listener's name goes.
const PEERS: &str = "peer";
const PROTOCOLS: &str = "listener.security.protocol.map";
const BETWEEN_NODES: &str = "security.inter.broker.protocol";
pub(super) const STATIC_USERS: &str = "sasl.static.users";
const AUTHORIZERS: &[&str] =
    &["", "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];

/// A setting whose text is kept as it was given, and read when the broker starts.
macro_rules! kept {
    ($name:expr, $kind:expr, $default:expr, $doc:literal $(, $read:expr)?) => {
        BrokerSetting {
            names: &[$name],
            kind: $kind,
            doc: $doc,
            get: |settings| settings.given.get($name).map(String::as_str).or($default).map(Into::into),
            set: |_, _text| {
                $($read(_text)?;)?
                Ok(())
            },
        }
    };
}

#[rustfmt::skip]
pub(super) static SECURITY_SETTINGS: &[BrokerSetting] = &[
    kept!(PROTOCOLS, Kind::Text, None, "The protocol of each listener that is not named after one.", protocols),
    kept!(BETWEEN_NODES, Kind::OneOf(&["PLAINTEXT", "SSL", "SASL_SSL"]), None, "Whether nodes use mutual TLS."),
    kept!("peer.subjects", Kind::Text, None, "The subjects of other nodes' certificates, if not that of this node's."),
    kept!("ssl.keystore.location", Kind::Text, None, "A PEM file with this broker's certificates, and its key."),
    kept!("ssl.key.location", Kind::Text, None, "A PEM file with the key, if it is apart."),
    kept!("ssl.truststore.location", Kind::Text, None, "A PEM file with the authorities that are believed."),
    kept!("ssl.keystore.type", Kind::OneOf(&["PEM"]), Some("PEM"), "The format of the key store."),
    kept!("ssl.truststore.type", Kind::OneOf(&["PEM"]), Some("PEM"), "The format of the trust store."),
    kept!("ssl.client.auth", Kind::OneOf(&["none", "requested", "required"]), Some("none"),
        "Whether clients must show a certificate."),
    kept!("ssl.principal.mapping.rules", Kind::Text, Some("DEFAULT"), "How a certificate's subject names a user.", rules),
    kept!("sasl.enabled.mechanisms", Kind::AnyOf(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]), None,
        "The ways to log in. By default both kinds of SCRAM, and PLAIN over TLS."),
    BrokerSetting {
        names: &[STATIC_USERS], kind: Kind::List, doc: "Users that exist from the start, as NAME=CREDENTIAL.",
        get: |_| None, set: set_static_users,
    },
    kept!("super.users", Kind::Text, None, "The principals that may do anything, with ; between them.", principals),
    kept!("allow.everyone.if.no.acl.found", Kind::Boolean, Some("false"), "Whether a resource without ACLs is open."),
    kept!("authorizer.class.name", Kind::OneOf(AUTHORIZERS), None, "Turns ACLs on even without authentication."),
];

/// How one port is secured.
#[derive(Debug, Clone)]
pub struct Protection {
    pub protocol: SecurityProtocol,
    pub material: Material,
    pub client_auth: ClientAuth,
    pub mechanisms: Vec<Mechanism>,
    pub rules: PrincipalRules,
}

impl Protection {
    /// Whether every client must prove who it is.
    pub fn authenticates(&self) -> bool {
        self.protocol.has_sasl() || self.client_auth == ClientAuth::Required
    }
}

impl Settings {
    pub fn protection(&self, listener: &str) -> Result<Protection, SettingError> {
        let mapped = protocols(self.text(PROTOCOLS)).unwrap_or_default();
        let protocol = mapped.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(listener)).map(|(_, it)| it);
        let cause = format!("name it PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, or give its protocol in {PROTOCOLS}");
        let protocol = protocol.or(SecurityProtocol::named(listener));
        let protocol = protocol.ok_or_else(|| SettingError::invalid("listeners", listener, cause))?;
        let value = |name| self.of_listener(listener, name).or(self.given.get(name)).map(String::as_str);
        // As in Kafka, the general setting leaves listeners with SASL alone.
        let client_auth = match (protocol, self.of_listener(listener, "ssl.client.auth")) {
            (SecurityProtocol::Ssl, _) | (SecurityProtocol::SaslSsl, Some(_)) => value("ssl.client.auth"),
            _ => None,
        };
        let mut usual = Hash::ALL.map(Mechanism::Scram).to_vec();
        usual.extend(protocol.has_tls().then_some(Mechanism::Plain));
        let named = |list| items(list).flat_map(str::parse).collect();
        let mapping = value("ssl.principal.mapping.rules").unwrap_or("DEFAULT");
        Ok(Protection {
            protocol,
            material: self.material(listener),
            client_auth: match client_auth {
                Some("required") => ClientAuth::Required,
                Some("requested") => ClientAuth::Requested,
                _ => ClientAuth::None,
            },
            mechanisms: value("sasl.enabled.mechanisms").map_or(usual, named),
            rules: rules(mapping)
                .map_err(|cause| SettingError::invalid("ssl.principal.mapping.rules", mapping, cause))?,
        })
    }

    /// The certificates and the other accepted subjects for mutual TLS between nodes, which a key store turns on.
    pub(crate) fn peer_tls(&self) -> Option<(Material, Vec<String>)> {
        let material = self.material(PEERS);
        let is_on = self.given.get(BETWEEN_NODES).map_or(material.chain.is_some(), |protocol| protocol != "PLAINTEXT");
        is_on.then(|| (material, apart_by_semicolons(self.text("peer.subjects")).map(Into::into).collect()))
    }

    /// Whether what no ACL allows is denied.
    pub fn checks_acls(&self) -> bool {
        let knows_users = |it: Protection| it.protocol.has_sasl() || it.client_auth != ClientAuth::None;
        !self.text("authorizer.class.name").is_empty()
            || self.listeners.iter().flat_map(|listener| self.protection(&listener.name)).any(knows_users)
    }

    pub(crate) fn is_super_user(&self, principal: &str) -> bool {
        apart_by_semicolons(self.text("super.users")).any(|listed| listed == principal)
    }

    pub(crate) fn opens_what_has_no_acl(&self) -> bool {
        is_true(self.text("allow.everyone.if.no.acl.found"))
    }

    /// A misspelt listener's name would leave that listener with less protection than was meant.
    pub(super) fn check_security(&self) -> Result<(), SettingError> {
        if self.listeners.is_empty() {
            return Err(SettingError::invalid("listeners", "", "a broker needs one"));
        }
        let is_listener = |name: &str| self.listeners.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        for (name, (listener, _)) in self.given.keys().filter_map(|name| Some((name, split_for_listener(name)?))) {
            if !is_listener(listener) && ![PEERS, "controller"].contains(&listener) {
                return Err(SettingError::unsupported(name, "no listener has that name, in small letters"));
            }
        }
        if let Some(stray) = self.advertised.iter().find(|it| !it.name.is_empty() && !is_listener(&it.name)) {
            return Err(SettingError::invalid("advertised.listeners", &stray.to_string(), "no listener has that name"));
        }
        self.listeners.iter().try_for_each(|listener| self.protection(&listener.name).map(drop))
    }

    fn material(&self, listener: &str) -> Material {
        let file = |path: Option<&String>| path.filter(|path| !path.is_empty()).map(|path| Pem::File(path.into()));
        let [own, general] = [Some(listener), None].map(|listener| {
            let value = |name| file(listener.map_or(self.given.get(name), |it| self.of_listener(it, name)));
            ["ssl.keystore.location", "ssl.key.location", "ssl.truststore.location"].map(value)
        });
        let trust = own[2].clone().or(general[2].clone());
        let [chain, key, _] = if own[0].is_some() { own } else { general };
        Material { chain, key, trust }
    }

    fn of_listener(&self, listener: &str, name: &str) -> Option<&String> {
        self.given.get(&format!("{FOR_ONE_LISTENER}{}.{name}", listener.to_ascii_lowercase()))
    }

    fn text(&self, name: &str) -> &str {
        self.given.get(name).map_or("", String::as_str)
    }
}

/// The listener and the setting, in a name such as `listener.name.outside.ssl.client.auth`.
pub(super) fn split_for_listener(name: &str) -> Option<(&str, &str)> {
    let (listener, setting) = name.strip_prefix(FOR_ONE_LISTENER)?.split_once('.')?;
    (setting.starts_with("ssl.") || setting == "sasl.enabled.mechanisms").then_some((listener, setting))
}

/// Whether a setting's value must stay out of messages and of a process's arguments.
pub fn is_secret(name: &str) -> bool {
    [STATIC_USERS, "password", "jaas.config", "keystore.key", "key.pem"]
        .iter()
        .any(|ending| name.trim().ends_with(ending))
}

fn apart_by_semicolons(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').map(str::trim).filter(|item| !item.is_empty())
}

fn protocols(map: &str) -> Result<Vec<(&str, SecurityProtocol)>, String> {
    let pairs = items(map)
        .map(|item| item.split_once(':').and_then(|(name, it)| Some((name.trim(), SecurityProtocol::named(it)?))));
    pairs.collect::<Option<_>>().ok_or_else(|| "expected pairs such as OUTSIDE:SASL_SSL".into())
}

fn rules(text: &str) -> Result<PrincipalRules, String> {
    text.parse().map_err(|cause| format!("{cause}"))
}

fn principals(list: &str) -> Result<(), String> {
    let is_sound = apart_by_semicolons(list).all(|item| item.starts_with("User:") && !item.contains(",User:"));
    is_sound.then_some(()).ok_or_else(|| "expected principals with ; between them, as in User:ann;User:bob".into())
}

fn set_static_users(settings: &mut Settings, text: &str) -> Result<(), String> {
    let user = |item: &str| {
        let (name, credential) = item.split_once('=')?;
        Some((name.trim().to_owned(), credential.trim().parse::<Credential>().ok()?))
    };
    let users = items(text).map(user).collect::<Option<_>>();
    settings.static_users = users.ok_or("expected what `ordlog user hash` prints, with commas between users")?;
    Ok(())
}
