//! Users, their logins and their ACLs.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use ordlog_protocol::messages::create_acls_request::AclCreation;
use ordlog_protocol::messages::delete_acls_request::DeleteAclsFilter;
use ordlog_protocol::messages::*;
use ordlog_security::acl::Acl;
use ordlog_security::sasl::{Hash, Login};

use crate::wire::{Wire, eventually, outcome, text};

pub const PASSWORD: &str = "correct horse";

/// Anybody on the first listener is a super user, and the second takes logins.
pub const SECURED: [(&str, &str); 2] =
    [("listeners", "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0"), ("super.users", "User:ANONYMOUS")];

pub fn upsertion(user: &str) -> ScramCredentialUpsertion {
    ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(Hash::Sha256.code())
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(Hash::Sha256.salt_password(PASSWORD.as_bytes(), b"salt", 4096).into())
}

pub fn deletion(user: &str) -> ScramCredentialDeletion {
    ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(Hash::Sha256.code())
}

pub fn creation(acl: &Acl) -> AclCreation {
    AclCreation::default()
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(text(&acl.name))
        .with_resource_pattern_type(acl.pattern as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}

/// Picks all the ACLs of a user.
pub fn filter(user: &str) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(1)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(1)
        .with_principal_filter(Some(text(&format!("User:{user}"))))
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1)
}

pub fn grant(admin: &mut Wire, acls: &[Acl]) {
    let request = CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
    admin.call(3, &request).results.iter().for_each(|it| assert_eq!(outcome(it.error_code), Ok(())));
}

/// Adds the user after its ACLs, so that Kafka knows those too once it can log in.
pub fn enrol(admin: &mut Wire, address: &str, user: &str, acls: &[Acl]) -> Wire {
    grant(admin, acls);
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion(user)]);
    assert_eq!(outcome(admin.call(0, &request).results[0].error_code), Ok(()));
    eventually("the user can log in", || log_in(address, user, PASSWORD).is_ok());
    log_in(address, user, PASSWORD).unwrap()
}

pub fn log_in(address: &str, user: &str, password: &str) -> Result<Wire, ErrorCode> {
    let mut wire = Wire::connect(address);
    outcome(wire.call(1, &SaslHandshakeRequest::default().with_mechanism(text("SCRAM-SHA-256"))).error_code)?;
    let mut next = Some(Login::scram(Hash::Sha256, user, &password.into()));
    while let Some((login, message)) = next {
        let answer = wire.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
        outcome(answer.error_code)?;
        next = login.hear(&answer.auth_bytes).unwrap();
    }
    Ok(wire)
}
