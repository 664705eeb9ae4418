//! `ordlog consume --post`

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use ordlog_client::Bytes;
use ordlog_client::processor::{HandlerError, Job};
use tokio::sync::Semaphore;

use crate::client::envelope::Envelope;
use crate::client::processing::Processing;
use crate::client::{Common, Outcome, refuse};

/// A reply is read up to this size and for this long, so that its connection can be used again.
const MAX_REPLY: usize = 64 << 10;
const REPLY_TIME: Duration = Duration::from_secs(1);
const QUOTED_CHARACTERS: usize = 200;

#[derive(Args)]
#[command(next_help_heading = "Processing", mut_group("Processing", |group| group.requires("url")))]
pub struct Post {
    #[command(flatten)]
    processing: Processing,
    /// Send each record to this http:// address as JSON, instead of printing it. A 2xx reply finishes the record
    #[arg(long = "post", value_name = "URL", requires = "group", value_parser = address)]
    #[arg(conflicts_with_all = ["offsets", "exit", "count", "format", "key_delimiter", "show_null"])]
    pub url: Option<Uri>,
    /// The most requests at once
    #[arg(long, value_name = "N", default_value_t = 64, requires = "url")]
    concurrency: usize,
}

fn address(text: &str) -> Result<Uri, &'static str> {
    match text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http")) {
        Some(url) if url.authority().is_some_and(|host| host.as_str().contains('@')) => {
            Err("a user and password in the address are not supported")
        }
        url => url.ok_or("expected an address that starts with http://"),
    }
}

impl Post {
    pub async fn run(&self, url: &Uri, topics: &[String], group: &str, common: &Common) -> Outcome {
        let [topic] = topics else { return refuse("--post takes one topic") };
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let (http, url) = (Client::builder(TokioExecutor::new()).build(connector), url.clone());
        let client = common.connect().await?;
        client.admin().topic(topic).await?;
        let processor = self.processing.processor(&client, topic, group)?;
        let readers = Arc::new(Semaphore::new(self.concurrency.min(Semaphore::MAX_PERMITS)));
        let handler = move |job| deliver(http.clone(), url.clone(), readers.clone(), job);
        Ok(processor.concurrency(self.concurrency).run(handler).await?)
    }
}

async fn deliver(
    http: Client<HttpConnector, Full<Bytes>>,
    url: Uri,
    readers: Arc<Semaphore>,
    job: Job,
) -> Result<(), HandlerError> {
    let request = Request::post(url)
        .header("content-type", "application/json")
        .header("ordlog-version", i64::from(job.version()))
        .header("ordlog-attempt", job.attempt())
        .body(serde_json::to_vec(&Envelope::of_job(&job))?.into())?;
    let reply = http.request(request).await?;
    let status = reply.status();
    if status.is_success() {
        // The status has finished the record, whatever becomes of the body.
        if let Ok(permit) = readers.try_acquire_owned() {
            tokio::spawn(async move {
                read(reply.into_body()).await;
                drop(permit);
            });
        }
        return Ok(());
    }
    let body = read(reply.into_body()).await.unwrap_or_default();
    let quote: String = String::from_utf8_lossy(&body).chars().take(QUOTED_CHARACTERS).collect();
    Err(format!("the endpoint answered {status}: {quote:?}").into())
}

async fn read(body: Incoming) -> Option<Bytes> {
    Some(tokio::time::timeout(REPLY_TIME, Limited::new(body, MAX_REPLY).collect()).await.ok()?.ok()?.to_bytes())
}
