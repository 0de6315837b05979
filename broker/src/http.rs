//! The HTTP door: `/metrics` and `/health`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use apogee_config::BrokerConfig;
use apogee_remoting::bodies::Severity;
use apogee_remoting::{ListenError, Listener};
use hyper::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::Broker;
use crate::observe::metrics;

/// The default port is this far above the main one.
const PORT_DISTANCE: u16 = 2;
/// Further connections wait to be accepted.
const CONNECTIONS_MAX: usize = 32;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const HEADER_BYTES_MAX: usize = 32 << 10;

/// Takes the HTTP port and the exporter's. Only a port that was asked for by name must be free.
pub(crate) fn listen(config: &BrokerConfig) -> Result<Vec<Listener>, ListenError> {
    let on = |port| SocketAddr::new(config.bind_ip(), port);
    let own = match config.http_port {
        Some(0) => None,
        Some(port) => Some(Listener::bind(on(port))?),
        None => {
            let port =
                if config.listen_port == 0 { 0 } else { config.listen_port.saturating_add(PORT_DISTANCE) };
            let warn = |error: &ListenError| {
                tracing::warn!("{error}; set httpListenPort to serve /metrics and /health")
            };
            Listener::bind(on(port)).inspect_err(warn).ok()
        }
    };
    let exporter = SocketAddr::new(config.exporter_host.unwrap_or(config.bind_ip()), config.exporter_port);
    let exporter = config
        .exporter_enable
        .then_some(exporter)
        .filter(|&addr| own.as_ref().is_none_or(|own| own.local_addr() != addr));
    Ok(own.into_iter().chain(exporter.map(Listener::bind).transpose()?).collect())
}

/// Never ends. Each connection gets one answer.
pub(crate) async fn serve(listener: Listener, broker: Arc<Broker>) {
    // A page of metrics can be large, so one is made at a time.
    let (mut connections, renderer) = (JoinSet::new(), Arc::new(Semaphore::new(1)));
    loop {
        while connections.len() >= CONNECTIONS_MAX {
            connections.join_next().await;
        }
        let (stream, broker, renderer) = (listener.accept().await, broker.clone(), renderer.clone());
        let service =
            hyper::service::service_fn(move |request| answer(request, broker.clone(), renderer.clone()));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(HEADER_BYTES_MAX)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_LIFETIME, connection));
    }
}

async fn answer<Body>(
    request: Request<Body>,
    broker: Arc<Broker>,
    renderer: Arc<Semaphore>,
) -> Result<Response<String>, Infallible> {
    const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
    let disk_pool = broker.disk_pool.clone();
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "Use GET.\n".to_owned())
        }
        "/metrics" => {
            let _turn = renderer.acquire().await;
            match disk_pool.run(move || metrics::render(&broker.progress, &broker.settings)).await {
                Ok(page) => (StatusCode::OK, TEXT, page),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}\n")),
            }
        }
        "/health" => {
            let findings = disk_pool.run(move || broker.health.examine()).await.findings;
            let (status, verdict) = match findings.first().map(|finding| finding.severity) {
                Some(Severity::Error) => (StatusCode::SERVICE_UNAVAILABLE, "error"),
                Some(Severity::Warning) => (StatusCode::OK, "warning"),
                Some(Severity::Note) | None => (StatusCode::OK, "ok"),
            };
            (
                status,
                "application/json",
                format!("{}\n", serde_json::json!({"status": verdict, "findings": findings})),
            )
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "This port serves /metrics and /health.\n".to_owned()),
    };
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff");
    Ok(response.body(body).expect("the headers are constants"))
}
