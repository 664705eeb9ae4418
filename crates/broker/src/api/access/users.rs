//! DescribeUserScramCredentials and AlterUserScramCredentials. The client salts a password, so it never travels.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use ordlog_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use ordlog_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use ordlog_protocol::messages::describe_user_scram_credentials_response::*;
use ordlog_protocol::messages::*;
use ordlog_protocol::{ErrorCode, StrBytes};
use ordlog_security::sasl::{Credential, Hash, ITERATIONS};

use super::change;
use crate::api::{Client, once_each, verdict};
use crate::error::Refusal;
use crate::shard::{Access, AccessChange};

const MOST_BYTES: usize = 256;

pub async fn describe(
    client: &Client<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (policy, settings) = (client.cluster.policy(), &client.cluster.settings);
    let mut names: Vec<_> = request.users.into_iter().flatten().map(|user| user.name).collect();
    if names.is_empty() {
        let all = policy.stored.users.keys().chain(settings.static_users.iter().map(|(name, _)| name));
        names.extend(all.collect::<BTreeSet<_>>().into_iter().cloned().map(StrBytes::from));
    }
    let describe = |(name, mention): (StrBytes, Result<(), Refusal>)| {
        let info = |it: Credential| {
            CredentialInfo::default().with_mechanism(it.hash.code()).with_iterations(it.iterations as i32)
        };
        let found: Vec<_> =
            Hash::ALL.into_iter().filter_map(|hash| policy.credential(settings, &name, hash)).map(info).collect();
        let outcome = match mention {
            Err(refusal) => Err(Refusal { code: ErrorCode::DuplicateResource, ..refusal }),
            Ok(()) if found.is_empty() => Err(Refusal::new(ErrorCode::ResourceNotFound, "There is no such user.")),
            Ok(()) => Ok(found),
        };
        let mut result = DescribeUserScramCredentialsResult::default().with_user(name);
        (result.error_code, result.error_message) = verdict(&outcome);
        result.with_credential_infos(outcome.unwrap_or_default())
    };
    let results = once_each(names, Clone::clone).map(describe).collect();
    DescribeUserScramCredentialsResponse::default().with_error_message(None).with_results(results)
}

/// Each user's changes are made together or not at all.
pub async fn alter(
    client: &Client<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut by_user = IndexMap::<_, Vec<_>>::new();
    let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    for (name, mechanism, new) in
        deletions.chain(request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it))))
    {
        by_user.entry(name).or_default().push((mechanism, new));
    }
    let plan = |stored: &Access| {
        let planned: Vec<_> = by_user.iter().map(|(name, edits)| plan(client, stored, name, edits)).collect();
        (planned.iter().flatten().flatten().cloned().collect(), planned)
    };
    let planned = change(client, plan).await.unwrap_or_else(|refusal| vec![Err(refusal); by_user.len()]);
    let result = |(name, outcome): (&StrBytes, _)| {
        let (code, message) = verdict(&outcome);
        AlterUserScramCredentialsResult::default()
            .with_user(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    };
    AlterUserScramCredentialsResponse::default().with_results(by_user.into_keys().zip(planned).map(result).collect())
}

fn plan(
    client: &Client,
    stored: &Access,
    user: &str,
    edits: &[(i8, Option<&ScramCredentialUpsertion>)],
) -> Result<Vec<AccessChange>, Refusal> {
    let unacceptable = |message: String| Refusal::new(ErrorCode::UnacceptableCredential, message);
    if !(1..=MOST_BYTES).contains(&user.len()) || user.contains(char::is_control) {
        return Err(unacceptable(format!("A user's name has 1 to {MOST_BYTES} bytes, and no control character.")));
    }
    let mut seen = BTreeSet::new();
    let change = |&(mechanism, new): &(i8, Option<&ScramCredentialUpsertion>)| {
        let hash = Hash::with_code(mechanism).ok_or(ErrorCode::UnsupportedSaslMechanism)?;
        if !seen.insert(hash) {
            return Err(Refusal::new(ErrorCode::DuplicateResource, "The request changes a credential twice."));
        }
        let credential = match new {
            None if stored.users.get(user).is_some_and(|known| known.contains_key(&hash)) => None,
            None if client.cluster.settings.static_users.iter().any(|(name, _)| name == user) => {
                return Err(Refusal::new(ErrorCode::PolicyViolation, "Remove this user from sasl.static.users."));
            }
            None => return Err(Refusal::new(ErrorCode::ResourceNotFound, "The user has no such credential.")),
            Some(new) if !ITERATIONS.contains(&(new.iterations as u32)) => {
                return Err(unacceptable(format!(
                    "Iterations must be from {} to {}.",
                    ITERATIONS.start(),
                    ITERATIONS.end()
                )));
            }
            Some(new) if !(1..=MOST_BYTES).contains(&new.salt.len()) || new.salted_password.len() != hash.size() => {
                return Err(unacceptable("The salt or the salted password has the wrong length.".into()));
            }
            Some(new) => {
                Some(Credential::from_salted(hash, &new.salted_password, new.salt.to_vec(), new.iterations as u32))
            }
        };
        Ok(AccessChange::SetCredential { user: user.into(), hash, credential })
    };
    edits.iter().map(change).collect()
}
