//! The settings for TLS and SASL, taken together.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ordlog_security::Secret;
use ordlog_security::sasl::{Hash, Mechanism, SecurityProtocol};
use ordlog_security::tls::{Connector, Material, Pem};
use regex_lite::Regex;

use super::{Config, require};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostNameCheck {
    On,
    /// Anybody with a certificate from the same authority can pose as a broker.
    Off,
}

/// What a client logs in with under OAUTHBEARER.
#[derive(Debug, Clone, Default)]
pub struct Token {
    pub value: Secret,
    pub extensions: Vec<(String, String)>,
}

impl<T: Into<Secret>> From<T> for Token {
    fn from(value: T) -> Self {
        Self { value: value.into(), extensions: Vec::new() }
    }
}

#[derive(Clone)]
pub(crate) struct TokenSource(pub Arc<dyn Fn() -> BoxFuture<'static, Result<Token, String>> + Send + Sync>);

impl fmt::Debug for TokenSource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a function")
    }
}

pub(crate) struct Security {
    pub tls: Option<Connector>,
    pub proof: Option<Proof>,
}

pub(crate) enum Proof {
    Password { scram: Option<Hash>, user: String, password: Secret },
    Token(TokenSource),
}

impl Proof {
    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Password { scram, .. } => scram.map_or(Mechanism::Plain, Mechanism::Scram),
            Self::Token(_) => Mechanism::OAuthBearer,
        }
    }
}

impl Config {
    /// Logs in by OAUTHBEARER. `fetch` is called for each new connection, so it should keep a token while that is valid.
    ///
    /// ```
    /// # use ordlog_client::{Config, SecurityProtocol};
    /// let config = Config::new("kafka-1:9093")
    ///     .security_protocol(SecurityProtocol::SaslSsl)
    ///     .token_source(|| async { std::fs::read_to_string("/run/secrets/token") });
    /// ```
    #[must_use]
    pub fn token_source<T, E, F>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        T: Into<Token>,
        E: fmt::Display,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let convert = |fetched: Result<T, E>| fetched.map(Into::into).map_err(|cause| cause.to_string());
        self.token_source = Some(TokenSource(Arc::new(move || fetch().map(convert).boxed())));
        self
    }

    /// The mechanism with which it would log in, if it does.
    pub fn login_mechanism(&self) -> Option<Mechanism> {
        let usual = if self.token_source.is_some() { Mechanism::OAuthBearer } else { Mechanism::Scram(Hash::Sha512) };
        self.security_protocol.has_sasl().then(|| self.sasl_mechanism.unwrap_or(usual))
    }

    pub fn has_user(&self) -> bool {
        self.username.is_some()
    }

    pub fn has_certificate(&self) -> bool {
        self.keystore.is_some() || self.keystore_pem.is_some()
    }

    /// Takes the name and the password from Java's form of them.
    pub(super) fn with_jaas(self, text: &str) -> Result<Self> {
        static OPTION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(\w+)\s*=\s*(?:"((?:\\.|[^\\"])*)"|'((?:\\.|[^\\'])*)'|([^\s;]+))"#)
                .expect("it is a constant")
        });
        static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("it is a constant"));
        let option = |name: &str| {
            let found = OPTION.captures_iter(text).find(|found| found[1] == *name)?;
            Some(ESCAPE.replace_all(found.iter().skip(2).flatten().next()?.as_str(), "$1").into_owned())
        };
        let (username, password) = (option("username"), option("password"));
        require(username.is_some() && password.is_some(), "sasl.jaas.config must have a username and a password")?;
        Ok(self.username(username).password(password.map(Into::into)))
    }

    /// Settings that the protocol would leave unused are refused, since their author believes that they protect.
    pub(crate) fn security(&self) -> Result<Security> {
        let pem =
            |file: &Option<PathBuf>, text: &Option<Secret>| file.clone().map(Pem::File).or(text.clone().map(Pem::Text));
        let material = Material {
            chain: pem(&self.keystore, &self.keystore_pem),
            key: pem(&self.key, &self.key_pem),
            trust: pem(&self.truststore, &self.truststore_pem),
        };
        let protocol: SecurityProtocol = self.security_protocol;
        let has_login = self.username.is_some() || self.password.is_some() || self.token_source.is_some();
        require(
            protocol.has_tls() || material == Material::default(),
            "ssl settings need security.protocol=SSL or SASL_SSL",
        )?;
        require(protocol.has_sasl() || !has_login, "a login needs security.protocol=SASL_SSL or SASL_PLAINTEXT")?;
        let tls = protocol.has_tls().then(|| Connector::new(material, self.host_name_check == HostNameCheck::On));
        let proof = self.login_mechanism().map(|mechanism| match (mechanism, &self.username, &self.password) {
            (Mechanism::OAuthBearer, ..) => {
                self.token_source.clone().map(Proof::Token).ok_or("OAUTHBEARER needs a source of tokens")
            }
            (_, Some(user), Some(password)) => {
                let scram = if let Mechanism::Scram(hash) = mechanism { Some(hash) } else { None };
                Ok(Proof::Password { scram, user: user.clone(), password: password.clone() })
            }
            _ => Err("a login needs sasl.username and sasl.password"),
        });
        Ok(Security {
            tls: tls.transpose().map_err(|cause| Error::Config(cause.to_string()))?,
            proof: proof.transpose().map_err(|cause| Error::Config(cause.into()))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jaas_gives_the_name_and_the_password_and_neither_is_printed() {
        let jaas = r#"org.x.ScramLoginModule required username=ann password="a \"b\"; username=c";"#;
        let config = Config::default().set("sasl.jaas.config", jaas).unwrap();
        assert_eq!(config.username.as_deref(), Some("ann"));
        assert_eq!(config.password.as_ref().unwrap().expose(), r#"a "b"; username=c"#);
        assert!(!format!("{config:?}").contains("username=c"));
        assert!(config.security().err().unwrap().to_string().contains("SASL_SSL"));
    }
}
