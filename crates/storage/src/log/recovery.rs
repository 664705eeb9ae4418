//! Brings a folder's files back to what the checkpoint says. The journal then supplies the rest.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::segment::SegmentFiles;
use super::{Log, Manifest};
use crate::{Damage, IoContext, StorageError, Volume};

/// Opens all the logs that share `folder`, in the order given.
///
/// A file that is missing or short is noted as damage. That is no fault yet: replaying the journal may show that
/// retention removed it after the checkpoint.
pub fn recover_folder(
    volume: &Arc<Volume>,
    folder: &Arc<Path>,
    manifests: impl IntoIterator<Item = (i32, Manifest)>,
) -> Result<Vec<Log>, StorageError> {
    let listed = volume.disk().list(folder).during("list", folder)?;
    let mut unclaimed: HashMap<_, _> = listed.into_iter().map(|file| (folder.join(file.name), file.size)).collect();
    let mut logs = Vec::new();
    for (partition, mut manifest) in manifests {
        for segment in &mut manifest.segments {
            segment.files = SegmentFiles::new(folder, partition, segment.base_offset, segment.generation);
            (segment.written, segment.synced) = (segment.size, segment.size);
            let path = &segment.files.records;
            unclaimed.remove(&*segment.files.index());
            let size = unclaimed.remove(&**path).unwrap_or_default();
            if size > segment.size {
                volume.open(path)?.truncate(segment.size).during("truncate", path)?;
            } else if size < segment.size {
                let cause = format!("the file is missing or cut short, and should have {} bytes", segment.size);
                segment.damage.push(Damage::new(path, size, cause));
                segment.sealed = true;
                volume.note_damage();
            }
        }
        let log = Log::new(volume.clone(), folder.clone(), partition);
        log.state.lock().manifest = manifest;
        logs.push(log);
    }
    let is_ours = |path: &&std::path::PathBuf| path.extension().is_some_and(|kind| kind == "log" || kind == "index");
    unclaimed.keys().filter(is_ours).try_for_each(|path| volume.remove(path))?;
    Ok(logs)
}
