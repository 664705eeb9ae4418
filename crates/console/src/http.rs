//! Connections and routes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ordlog_client::ErrorCode;
use ordlog_security::tls::{Acceptor, Stream};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::desk::Desk;
use crate::guard::Guard;
use crate::{metrics, pages};

/// A broker leaves 64 open files for everything but its clients and segments.
const MOST_CONNECTIONS: usize = 32;
const MOST_HEADER_BYTES: usize = 128 << 10;
const IDLE: Duration = Duration::from_secs(5);
/// After this a connection gets its last reply, and as long again to read it.
const LIFETIME: Duration = Duration::from_secs(30);

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

macro_rules! files {
    ($($name:literal $kind:expr,)*) => {
        &[$((concat!("/", $name), $kind, include_str!(concat!("../web/", $name))),)*]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "index.html" "text/html; charset=utf-8",
    "style.css" "text/css; charset=utf-8",
    "icon.svg" "image/svg+xml",
    "app.js" SCRIPT,
    "chart.js" SCRIPT,
    "dom.js" SCRIPT,
    "findings.js" SCRIPT,
    "format.js" SCRIPT,
    "heat.js" SCRIPT,
    "table.js" SCRIPT,
    "pages/group.js" SCRIPT,
    "pages/nodes.js" SCRIPT,
    "pages/overview.js" SCRIPT,
    "pages/topic.js" SCRIPT,
};

#[derive(Debug, Clone)]
pub struct Refusal(pub StatusCode, pub String);

impl From<ordlog_client::Error> for Refusal {
    fn from(error: ordlog_client::Error) -> Self {
        use ErrorCode::*;
        let status = match error.code() {
            Some(UnknownTopicOrPartition | GroupIdNotFound) => StatusCode::NOT_FOUND,
            Some(TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed) => {
                StatusCode::FORBIDDEN
            }
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

pub async fn serve(listener: TcpListener, guard: Guard, tls: Option<Acceptor>, desk: Arc<Desk>) {
    let (places, guard, tls) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), Arc::new(guard), Arc::new(tls));
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let (guard, tls, desk) = (guard.clone(), tls.clone(), desk.clone());
        tokio::spawn(async move {
            let Stream { input, output, subject } = match &*tls {
                Some(tls) => tokio::time::timeout(IDLE, tls.accept(stream)).await.ok()?.ok()?,
                None => stream.into(),
            };
            let (stream, service) = (
                tokio::io::join(input, output),
                service_fn(|request| respond(request, subject.is_some(), &guard, &desk)),
            );
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MOST_HEADER_BYTES);
            let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
            if tokio::time::timeout(LIFETIME, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                tokio::time::timeout(LIFETIME, connection).await.ok();
            }
            place.ok().map(drop)
        });
    }
}

async fn respond(
    request: Request<Incoming>,
    has_certificate: bool,
    guard: &Guard,
    desk: &Desk,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, kind, body) = match route(&request, has_certificate, guard, desk).await {
        Ok((kind, body)) => (StatusCode::OK, kind, body),
        Err(Refusal(status, cause)) => (status, TEXT, format!("{cause}\n").into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let login = (status == StatusCode::UNAUTHORIZED)
        .then_some(("www-authenticate", r#"Basic realm="ordlog", charset="UTF-8""#));
    for (name, value) in HEADERS.into_iter().chain([("content-type", kind)]).chain(login) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

async fn route(
    request: &Request<Incoming>,
    has_certificate: bool,
    guard: &Guard,
    desk: &Desk,
) -> Result<(&'static str, Bytes), Refusal> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "the console is read-only".into()));
    }
    // These two tell nothing of the data, and probes reach them by any name.
    let path = match request.uri().path() {
        "/health" => return Ok((TEXT, "alive\n".into())),
        "/ready" => return desk.check_ready().await.map(|()| (TEXT, "ready\n".into())),
        "/" => "/index.html",
        path => path,
    };
    guard.check(request.headers(), path == "/index.html")?;
    if !has_certificate && desk.source.get().is_some_and(|source| source.needs_certificate) {
        return Err(Refusal(
            StatusCode::FORBIDDEN,
            "the console needs a client certificate, as the broker does".into(),
        ));
    }
    let monitor = &desk.monitor(request.headers()).await?;
    if let Some(&(_, kind, contents)) = FILES.iter().find(|file| file.0 == path) {
        Ok((kind, contents.into()))
    } else if path == "/metrics" {
        Ok(("text/plain; version=0.0.4; charset=utf-8", metrics::text(&*monitor.fresh_view().await?).into()))
    } else {
        let query = pages::Query(request.uri().query().unwrap_or_default());
        Ok(("application/json", pages::answer(monitor, path, query).await?.into()))
    }
}
