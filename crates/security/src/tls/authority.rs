//! A private certificate authority, for a cluster that has no other.

use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};

use super::TlsError;
use crate::Secret;

const DAY: Duration = Duration::from_hours(24);
const AUTHORITY_DAYS: u32 = 3650;

pub struct Authority(Issuer<'static, KeyPair>);

impl From<rcgen::Error> for TlsError {
    fn from(error: rcgen::Error) -> Self {
        Self(error.to_string())
    }
}

impl Authority {
    /// The longest life that every browser accepts from a private authority.
    pub const CERTIFICATE_DAYS: u32 = 824;

    /// Gives its certificate too, in PEM.
    pub fn generate() -> Result<(Self, String), TlsError> {
        let (params, key) = (own_params()?, KeyPair::generate()?);
        let certificate = params.self_signed(&key)?.pem();
        Ok((Self(Issuer::new(params, key)), certificate))
    }

    pub fn with_key(key: &Secret) -> Result<Self, TlsError> {
        Ok(Self(Issuer::new(own_params()?, KeyPair::from_pem(key.expose())?)))
    }

    pub fn key(&self) -> Secret {
        self.0.key().serialize_pem().into()
    }

    /// A new key and its certificate for `CN=name`, in one PEM text. Only one with `hosts` can serve.
    pub fn issue(&self, name: &str, hosts: &[String]) -> Result<Secret, TlsError> {
        let (mut params, key) = (params(name, hosts, Self::CERTIFICATE_DAYS)?, KeyPair::generate()?);
        params.extended_key_usages = if hosts.is_empty() { vec![ClientAuth] } else { vec![ClientAuth, ServerAuth] };
        params.use_authority_key_identifier_extension = true;
        Ok((key.serialize_pem() + &params.signed_by(&key, &self.0)?.pem()).into())
    }
}

fn own_params() -> Result<CertificateParams, TlsError> {
    let mut params = params("ordlog authority", &[], AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(name: &str, hosts: &[String], days: u32) -> Result<CertificateParams, TlsError> {
    let (mut params, now) = (CertificateParams::new(hosts)?, SystemTime::now());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // Other machines' clocks may be behind.
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    Ok(params)
}
