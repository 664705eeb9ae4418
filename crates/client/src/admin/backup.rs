//! Carries the steps of `ordlog backup`, which only the broker's crate understands.

use bytes::Bytes;
use ordlog_protocol::extension::{OrdlogRequest, OrdlogResponse};

use super::Admin;
use crate::Result;
use crate::error::check_explained;
use crate::net::Connection;

/// A backup lasts as long as this does.
pub struct BackupLine(Connection);

impl Admin {
    /// `None` if the cluster is not ordlog.
    pub async fn backup_line(&self) -> Result<Option<BackupLine>> {
        let open = || async { self.0.cluster.dedicated(self.0.cluster.controller_id().await?, &self.0.config).await };
        Ok(Some(self.retrying(open).await?).filter(|it| it.version::<OrdlogRequest>().is_ok()).map(BackupLine))
    }
}

impl BackupLine {
    pub async fn ask(&self, step: Bytes) -> Result<Bytes> {
        match self.0.call(&OrdlogRequest::Backup(step)).await? {
            OrdlogResponse::Backup(answer) => Ok(answer),
            OrdlogResponse::Refused { error_code, message } => {
                check_explained(error_code, Some(message), "the backup").and(Err(self.0.incomplete()))
            }
            _ => Err(self.0.incomplete()),
        }
    }
}
