//! The one file that says what a data folder holds. It is replaced whole, and its version is the folder's.

use std::marker::PhantomData;
use std::path::Path;

use bytes::{Buf, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, Open};
use crate::{Damage, IoContext, StorageError};

pub const FILE_NAME: &str = "checkpoint";
const DRAFT_NAME: &str = "checkpoint.new";
const MAGIC: &[u8] = b"ORDLOGC";
const VERSION: u8 = 1;

/// A part of a checkpoint, in its stored form.
#[derive(Serialize, Deserialize)]
pub struct Encoded<T>(Bytes, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Encoded<T> {
    /// Panics if the type has no encoding, such as a sequence of unknown length. Its values cannot fail.
    pub fn new(part: &T) -> Self {
        Self(postcard::to_stdvec(part).expect("the part's type can be encoded").into(), PhantomData)
    }

    pub fn decode(self, folder: &Path) -> Result<T, StorageError> {
        postcard::from_bytes(&self.0).map_err(|cause| Damage::new(&folder.join(FILE_NAME), 0, cause).into())
    }
}

/// Returns the file's size.
pub fn store(disk: &dyn Disk, folder: &Path, contents: &impl Serialize) -> Result<usize, StorageError> {
    let draft = folder.join(DRAFT_NAME);
    let encoded = postcard::to_extend(contents, [MAGIC, &[VERSION]].concat());
    let mut bytes = encoded.map_err(std::io::Error::other).during("encode", &draft)?;
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());

    // Always a new file, so that no page of a failed attempt is synced twice.
    disk.remove(&draft).during("remove", &draft)?;
    let file = disk.open(&draft, Open::OrCreate).during("create", &draft)?;
    file.write(0, &bytes).during("write", &draft)?;
    file.sync().during("sync", &draft)?;
    disk.rename(&draft, &folder.join(FILE_NAME)).during("rename", &draft)?;
    disk.sync_folder(folder).during("sync", folder)?;
    Ok(bytes.len())
}

pub fn load<T: DeserializeOwned>(disk: &dyn Disk, folder: &Path) -> Result<Option<T>, StorageError> {
    let path = folder.join(FILE_NAME);
    let read = disk.open(&path, Open::Existing).and_then(|file| file.read(0, file.size()? as usize));
    let bytes = match read.during("read", &path) {
        Err(error) if error.is_not_found() => return Ok(None),
        bytes => bytes?,
    };
    let damaged = |cause: &str| StorageError::from(Damage::new(&path, 0, cause));
    let (checked, crc) = bytes.split_last_chunk().ok_or_else(|| damaged("it is cut short"))?;
    let mut contents = checked.strip_prefix(MAGIC).ok_or_else(|| damaged("it is not an ordlog checkpoint"))?;
    if let Ok(found) = contents.try_get_u8()
        && found > VERSION
    {
        return Err(StorageError::NewerFormat { path, found, known: VERSION });
    }
    if crc_fast::crc32_iscsi(checked).to_le_bytes() != *crc {
        return Err(damaged("its checksum does not match"));
    }
    postcard::from_bytes(contents).map(Some).map_err(|cause| damaged(&cause.to_string()))
}
