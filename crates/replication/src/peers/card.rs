//! What two nodes tell each other first.

use std::io::{self, ErrorKind};

use ordlog_security::tls::Stream;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::MemberId;

const MAGIC: &[u8; 7] = b"ORDLOGP";
/// Of everything that nodes say to each other.
const VERSION: u8 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Card {
    pub member: MemberId,
    /// `None` until it has founded or joined one.
    pub cluster: Option<String>,
    /// It has run on its own, so any cluster must start from its data.
    pub has_data: bool,
    /// The ids of its cluster's nodes.
    pub roster: Vec<i32>,
}

impl Card {
    pub(super) async fn exchange(&self, Stream { input, output, .. }: &mut Stream) -> io::Result<Self> {
        let invalid = |cause: &str| io::Error::new(ErrorKind::InvalidData, cause);
        let body = postcard::to_stdvec(self).map_err(io::Error::other)?;
        output.write_all(&[MAGIC, &[VERSION][..], &(body.len() as u16).to_be_bytes(), &body].concat()).await?;
        output.flush().await?;
        let mut start = [0; MAGIC.len() + 1];
        input.read_exact(&mut start).await?;
        match start.strip_prefix(MAGIC) {
            Some([VERSION]) => {}
            Some(_) => return Err(invalid("its release speaks another version of the protocol between nodes")),
            None if start.starts_with(&[0x15, 3]) => return Err(invalid("it expects TLS, and this node has none")),
            None => return Err(invalid("it is not the --peer-listen port of an ordlog node")),
        }
        let mut body = vec![0; input.read_u16().await?.into()];
        input.read_exact(&mut body).await?;
        postcard::from_bytes(&body).map_err(|_| invalid("its greeting is unreadable"))
    }
}
