//! Stands between a client and its brokers, and drops or changes what a test chooses.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use ordlog_protocol::messages::{ApiKey, FindCoordinatorResponse, MetadataResponse};
use ordlog_protocol::{Decodable, Encodable, HeaderVersion, StrBytes, frame};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The broker never sees the request, and the connection lives on.
    DropRequest,
    /// The broker acts on the request, and the connection ends in place of the reply.
    DropReply,
    /// The connection ends in place of the request.
    Cut,
}

type Rule = Box<dyn FnMut(ApiKey) -> Option<Fault> + Send>;
type Edit = Box<dyn FnMut(ApiKey, i16, Bytes) -> Bytes + Send>;

#[derive(Clone, Default)]
pub struct Proxy {
    /// The port in front of each broker's address.
    ports: Arc<Mutex<HashMap<String, u16>>>,
    rule: Arc<Mutex<Option<Rule>>>,
    edit: Arc<Mutex<Option<Edit>>>,
}

impl Proxy {
    pub fn on_request(&self, rule: impl FnMut(ApiKey) -> Option<Fault> + Send + 'static) {
        *self.rule.lock() = Some(Box::new(rule));
    }

    /// Gives the next requests of `api` these faults, in turn.
    pub fn next_requests(&self, api: ApiKey, faults: &[Fault]) {
        let mut faults = Vec::from(faults).into_iter();
        self.on_request(move |seen| if seen == api { faults.next() } else { None });
    }

    pub fn on_reply<R: Decodable + Encodable + HeaderVersion>(
        &self,
        api: ApiKey,
        mut change: impl FnMut(&mut R) + Send + 'static,
    ) {
        let edit = move |seen, version, frame| if seen == api { edited(frame, version, &mut change) } else { frame };
        *self.edit.lock() = Some(Box::new(edit));
    }

    pub fn heal(&self) {
        (*self.rule.lock(), *self.edit.lock()) = (None, None);
    }

    /// The address that leads to `broker`.
    pub fn front(&self, broker: &str) -> String {
        format!("127.0.0.1:{}", self.port(broker.to_owned()))
    }

    fn port(&self, broker: String) -> u16 {
        *self.ports.lock().entry(broker.clone()).or_insert_with(|| {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            listener.set_nonblocking(true).unwrap();
            let (proxy, listener) = (self.clone(), TcpListener::from_std(listener).unwrap());
            let port = listener.local_addr().unwrap().port();
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(proxy.clone().relay(client, broker.clone()));
                }
            });
            port
        })
    }

    async fn relay(self, mut client: TcpStream, broker: String) -> std::io::Result<()> {
        let mut broker = TcpStream::connect(broker).await?;
        client.set_nodelay(true).and(broker.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) = (client.split(), broker.split());
        let asked = Mutex::new(HashMap::new());
        let requests = async {
            loop {
                let frame = read_frame(&mut from_client).await?;
                let (api, version) = frame::peek_api(&frame).unwrap();
                let fault = self.rule.lock().as_mut().and_then(|rule| rule(api));
                asked.lock().insert(frame.slice(4..8), (api, version, fault));
                match fault {
                    Some(Fault::Cut) => return Ok(()),
                    Some(Fault::DropRequest) => {}
                    _ => to_broker.write_all(&with_length(&frame)).await?,
                }
            }
        };
        let replies = async {
            loop {
                let frame = read_frame(&mut from_broker).await?;
                let Some((api, version, None)) = asked.lock().remove(&frame[..4]) else { return Ok(()) };
                to_client.write_all(&with_length(&self.rewrite(api, version, frame))).await?;
            }
        };
        tokio::select! {
            result = requests => result,
            result = replies => result,
        }
    }

    fn rewrite(&self, api: ApiKey, version: i16, frame: Bytes) -> Bytes {
        let redirect = |host: &mut StrBytes, port: &mut i32| {
            (*host, *port) = ("127.0.0.1".into(), self.port(format!("{host}:{port}")).into());
        };
        let frame = match api {
            ApiKey::Metadata => edited(frame, version, |reply: &mut MetadataResponse| {
                reply.brokers.iter_mut().for_each(|broker| redirect(&mut broker.host, &mut broker.port));
            }),
            ApiKey::FindCoordinator => {
                edited(frame, version, |reply: &mut FindCoordinatorResponse| redirect(&mut reply.host, &mut reply.port))
            }
            _ => frame,
        };
        self.edit.lock().as_mut().map_or(frame.clone(), |edit| edit(api, version, frame))
    }
}

fn edited<R: Decodable + Encodable + HeaderVersion>(frame: Bytes, version: i16, change: impl FnOnce(&mut R)) -> Bytes {
    let (id, mut reply) = frame::decode_response::<R>(frame, version).unwrap();
    change(&mut reply);
    let mut out = Vec::new();
    frame::encode_response(&mut out, id, version, &reply).unwrap();
    Bytes::from(out).slice(frame::LENGTH_BYTES..)
}

async fn read_frame(input: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Bytes> {
    let mut frame = vec![0; input.read_u32().await? as usize];
    input.read_exact(&mut frame).await?;
    Ok(frame.into())
}

fn with_length(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}
