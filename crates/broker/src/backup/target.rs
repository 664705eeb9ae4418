//! Writes a backup's folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use ordlog_storage::disk::{Disk, OsDisk};
use ordlog_storage::log::Excerpt;
use ordlog_storage::{IoContext, StorageError, checkpoint, encode_into};
use serde::de::DeserializeOwned;

use super::{Outline, Step, VERSION};
use crate::shard::ShardSnapshot;
use crate::store::{Sizes, Store, UNFINISHED_BACKUP};
use crate::{Settings, StartError, clock};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError<E> {
    #[error("{} is not empty: give each backup a new folder", .0.display())]
    NotEmpty(PathBuf),
    #[error(transparent)]
    Broker(E),
    #[error("the broker's answer is unreadable: take the backup with the release that it runs")]
    Unreadable,
    #[error("records were deleted or compacted before they were copied: try again")]
    Overtaken,
    #[error(transparent)]
    Folder(#[from] StartError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub partitions: usize,
    pub bytes: u64,
}

/// Takes a backup into an empty `folder`. `ask` carries each step to a broker, always on one connection.
///
/// It writes files on the thread that polls it. A broker starts from the folder only once it is whole.
pub async fn take<E>(
    folder: &Path,
    ask: impl AsyncFn(Bytes) -> Result<Bytes, E>,
    report: impl Fn(Progress),
) -> Result<Progress, BackupError<E>> {
    let names = |folder| OsDisk.list(folder).during("list", folder).map(|found| found.into_iter().map(|it| it.name));
    if names(folder)?.any(|name| name != "lost+found") {
        return Err(BackupError::NotEmpty(folder.to_owned()));
    }
    let draft = folder.join(UNFINISHED_BACKUP);
    let ask = async |step: Step| ask(encode_into(vec![VERSION], &step).into()).await.map_err(BackupError::Broker);
    let taken = copy(&draft, ask, report).await.inspect_err(|_| _ = OsDisk.remove(&draft))?;
    let (last, first): (Vec<_>, _) = names(&draft)?.partition(|name| name == checkpoint::FILE_NAME);
    for names in [first, last] {
        let moved: io::Result<()> =
            names.iter().try_for_each(|name| OsDisk.rename(&draft.join(name), &folder.join(name)));
        moved.and_then(|()| OsDisk.sync_folder(folder)).during("write to", folder)?;
    }
    OsDisk.remove(&draft).during("remove", &draft)?;
    Ok(taken)
}

async fn copy<E>(
    folder: &Path,
    ask: impl AsyncFn(Step) -> Result<Bytes, BackupError<E>>,
    report: impl Fn(Progress),
) -> Result<Progress, BackupError<E>> {
    let mut settings = Settings::default();
    settings.data_dir = folder.to_owned();
    let (mut store, _) = Store::open(&settings, Arc::new(OsDisk), Sizes::of(&settings))?;
    let (outline, mut progress): (Outline, _) = (decode(&ask(Step::Begin).await?)?, Progress::default());
    if outline.state_bytes.len() != store.shards.len() {
        return Err(BackupError::Unreadable);
    }
    for (shard, size) in store.shard_ids().zip(outline.state_bytes) {
        let mut state = Vec::new();
        while state.len() < size {
            let chunk = ask(Step::State { shard, from: state.len() }).await?;
            state.extend_from_slice(Some(&chunk).filter(|chunk| !chunk.is_empty()).ok_or(BackupError::Unreadable)?);
        }
        let (snapshot, mut copies): (ShardSnapshot, _) = (decode(&state)?, Vec::new());
        for (partition, manifest) in store.shard(shard).partitions_of(&snapshot) {
            partition.log.set_roll_policy(manifest.roll_policy());
            let mut copy = partition.log.begin_catching_up(manifest)?;
            while let Some(offsets) = copy.wanted() {
                let from = offsets.start;
                let excerpt: Excerpt = decode(&ask(Step::Records { shard, of: partition.key, offsets }).await?)?;
                if excerpt.start_offset > from || !partition.log.extend_copy(&mut copy, &excerpt, clock::unix_ms())? {
                    return Err(BackupError::Overtaken);
                }
                progress.bytes += excerpt.size() as u64;
                report(progress);
            }
            progress.partitions += 1;
            copies.push((partition, copy));
        }
        store.shard(shard).install(snapshot, copies);
    }
    ask(Step::Finish).await?;
    store.stand_alone(outline.newest_epoch)?;
    Ok(progress)
}

fn decode<T: DeserializeOwned, E>(bytes: &[u8]) -> Result<T, BackupError<E>> {
    postcard::from_bytes(bytes).map_err(|_| BackupError::Unreadable)
}
