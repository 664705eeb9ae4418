//! SCRAM users, and their quotas.

use std::collections::BTreeMap;

use ordlog_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use ordlog_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use ordlog_protocol::messages::describe_client_quotas_request::ComponentData;
use ordlog_protocol::messages::*;
use ordlog_security::Secret;
use ordlog_security::sasl::{Hash, ITERATIONS};

use super::Admin;
use crate::error::check_explained;
use crate::net::text;
use crate::{Error, ErrorCode, Result};

const USER: &str = "user";
const RATES: [&str; 2] = ["producer_byte_rate", "consumer_byte_rate"];
const ANY_NAME: i8 = 2;

/// Bytes per second on each broker. `None` is no limit of the user's own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Quotas {
    pub produce: Option<u64>,
    pub fetch: Option<u64>,
}

impl Admin {
    /// Each user, with the kinds of SCRAM for which it has a password.
    pub async fn users(&self) -> Result<BTreeMap<String, Vec<Hash>>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let found = self.ask_controller(&request, |reply| {
            check_explained(reply.error_code, reply.error_message, "users").map(|()| reply.results)
        });
        let users = found.await?.into_iter().map(|user| {
            // Kafka lists them in any order.
            let has = |hash: &Hash| user.credential_infos.iter().any(|it| Hash::with_code(it.mechanism) == Some(*hash));
            (user.user.to_string(), Hash::ALL.into_iter().filter(has).collect())
        });
        Ok(users.collect())
    }

    /// Adds a user or changes its password, for both kinds of SCRAM. The password itself is not sent.
    pub async fn set_password(&self, user: &str, password: &Secret) -> Result<()> {
        // Kafka takes one change for a user in each request.
        for hash in Hash::ALL {
            let (salt, iterations) = (ordlog_security::random::<24>().to_vec(), *ITERATIONS.start());
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(user))
                .with_mechanism(hash.code())
                .with_iterations(iterations as i32)
                .with_salted_password(hash.salt_password(password.expose().as_bytes(), &salt, iterations).into())
                .with_salt(salt.into());
            self.alter_user(user, AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])).await?;
        }
        Ok(())
    }

    /// Its ACLs and quotas stay.
    pub async fn delete_user(&self, user: &str) -> Result<()> {
        let missing = || Error::refused(format!("user {user}"), ErrorCode::ResourceNotFound);
        for hash in self.users().await?.remove(user).ok_or_else(missing)? {
            let deletion = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash.code());
            self.alter_user(user, AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion])).await?;
        }
        Ok(())
    }

    async fn alter_user(&self, user: &str, request: AlterUserScramCredentialsRequest) -> Result<()> {
        let subject = format!("user {user}");
        self.ask_controller(&request, |reply| {
            reply.results.into_iter().try_for_each(|it| check_explained(it.error_code, it.error_message, &subject))
        })
        .await
    }

    /// Those that are set for a user by name, whatever its client id.
    pub async fn quotas(&self) -> Result<BTreeMap<String, Quotas>> {
        let users = ComponentData::default().with_entity_type(text(USER)).with_match_type(ANY_NAME).with_match(None);
        let request = DescribeClientQuotasRequest::default().with_components(vec![users]).with_strict(true);
        let found = self.ask_controller(&request, |reply| {
            check_explained(reply.error_code, reply.error_message, "quotas").map(|()| reply.entries)
        });
        let quotas = found.await?.into_iter().flatten().filter_map(|entry| {
            let [produce, fetch] =
                RATES.map(|key| entry.values.iter().find(|it| it.key == *key).map(|it| it.value as u64));
            Some((entry.entity.first()?.entity_name.as_ref()?.to_string(), Quotas { produce, fetch }))
        });
        Ok(quotas.collect())
    }

    pub async fn set_quotas(&self, user: &str, quotas: Quotas) -> Result<()> {
        let operation = |(key, rate): (&str, Option<u64>)| {
            OpData::default()
                .with_key(text(key))
                .with_remove(rate.is_none())
                .with_value(rate.unwrap_or_default() as f64)
        };
        let entry = EntryData::default()
            .with_entity(vec![EntityData::default().with_entity_type(text(USER)).with_entity_name(Some(text(user)))])
            .with_ops(RATES.into_iter().zip([quotas.produce, quotas.fetch]).map(operation).collect());
        self.ask_controller(&AlterClientQuotasRequest::default().with_entries(vec![entry]), |reply| {
            reply.entries.into_iter().try_for_each(|it| check_explained(it.error_code, it.error_message, "quotas"))
        })
        .await
    }
}
