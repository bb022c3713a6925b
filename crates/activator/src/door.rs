//! One port of the activator: it holds each call until a pod can take it, and passes it on.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use candor_api::scaling::{CAUSE_HEADER, Routes};
use candor_api::{Code, causes};
use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::Shared;
use crate::callers::Admission;
use crate::workload::Workload;

/// For one workload.
const MOST_HELD: u32 = 1000;
const LONGEST_HOLD: Duration = Duration::from_secs(120);
/// How long a connection may take to send a request's head.
const HEAD_LIMIT: Duration = Duration::from_secs(10);
/// A held call's body stays with its sender, but for this much.
const BUFFER: u32 = 64 << 10;
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const AFTER_ERROR: Duration = Duration::from_millis(100);
/// How long a refused call's body is read, since to close on one loses the answer.
const DISCARD_LIMIT: Duration = Duration::from_secs(2);
/// Statuses of gRPC.
const PERMISSION_DENIED: &str = "7";
const UNAVAILABLE: &str = "14";

type Request = http::Request<Incoming>;
type Response = http::Response<Either<Incoming, Full<Bytes>>>;

pub(crate) struct Door {
    pub(crate) shared: Arc<Shared>,
    pub(crate) workload: Arc<Workload>,
    pub(crate) service: String,
    pub(crate) port_name: String,
    pub(crate) routes: Routes,
}

/// The two ends of a caller's connection.
#[derive(Clone, Copy)]
struct Addresses {
    caller: IpAddr,
    own: IpAddr,
}

pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(AFTER_ERROR).await;
            }
        }
    }
}

impl Door {
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (stream, door) = (accept(&listener).await, Arc::clone(&self));
            let Ok(permit) = Arc::clone(&self.shared.connections).try_acquire_owned() else {
                tracing::warn!(workload = %self.workload.id, "too many connections; closing one");
                continue;
            };
            tokio::spawn(async move {
                door.converse(stream).await;
                drop(permit);
            });
        }
    }

    /// No connection outlasts its first answers, so the caller's next goes straight to a pod.
    /// An error on it is the caller's own.
    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let (Ok(caller), Ok(own)) = (stream.peer_addr(), stream.local_addr()) else { return };
        let addresses =
            Addresses { caller: caller.ip().to_canonical(), own: own.ip().to_canonical() };
        // HTTP/2 opens with `PRI`, which is no method of HTTP/1.
        let mut opening = [0; 3];
        let Ok(Ok(_)) = timeout(HEAD_LIMIT, stream.peek(&mut opening)).await else { return };
        let (stream, answered) = (TokioIo::new(stream), Arc::new(Notify::new()));
        let service = service_fn(|request| {
            let (door, answered) = (Arc::clone(&self), Arc::clone(&answered));
            async move {
                let response = door.answer(request, addresses).await;
                answered.notify_one();
                Ok::<_, Infallible>(response)
            }
        });
        if opening != *b"PRI" {
            let mut builder = server::conn::http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT);
            builder.keep_alive(false).max_buf_size(BUFFER as usize);
            let _ = builder.serve_connection(stream, service).await;
            return;
        }
        let mut builder = server::conn::http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(HEAD_LIMIT);
        builder.max_concurrent_streams(MOST_HELD).initial_stream_window_size(BUFFER);
        let mut connection = pin!(builder.serve_connection(stream, service));
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = timeout(HEAD_LIMIT, answered.notified()) => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn answer(&self, request: Request, addresses: Addresses) -> Response {
        if !self.routes.is_call(request.method().as_str(), request.uri().path()) {
            return self.answer_probe();
        }
        let Ok(_permit) = self.shared.calls.try_acquire() else {
            return self.refuse(request, Code::TooManyCallsHeld).await;
        };
        let admitted = timeout(LONGEST_HOLD, self.admit(addresses)).await;
        let mut admission = match admitted.unwrap_or(Err(Code::ApiError)) {
            Ok(admission) => admission,
            Err(code) => return self.refuse(request, code).await,
        };
        let mut call = Call::held(&self.workload);
        let late = |_| Err(self.workload.outlook.borrow().cause.unwrap_or(Code::WakeTimedOut));
        match timeout(LONGEST_HOLD, self.reach_pod(&mut admission)).await.unwrap_or_else(late) {
            Ok(pod) => {
                call.release();
                forward(request, pod).await.unwrap_or_else(|error| {
                    let text = format!("the pod did not answer: {}\n", causes(&error));
                    plain(StatusCode::BAD_GATEWAY, text)
                })
            }
            Err(code) => {
                drop(call);
                self.refuse(request, code).await
            }
        }
    }

    /// This comes before the call is counted, since that is what starts a pod.
    async fn admit(&self, addresses: Addresses) -> Result<Admission<'_>, Code> {
        let Self { shared, workload, service, port_name, .. } = self;
        let mut admission = Admission::new(shared, &workload.id, addresses.caller).await;
        if let Some(target) = workload.future_target(service, port_name, addresses.own) {
            admission.check(&target).await?;
        }
        let has_room = workload.calls.borrow().held < MOST_HELD;
        if has_room { Ok(admission) } else { Err(Code::TooManyCallsHeld) }
    }

    /// A workload is well while it sleeps, and while a call wakes it.
    fn answer_probe(&self) -> Response {
        let is_waking = self.workload.calls.borrow().held > 0;
        let is_well = self.workload.members.borrow().replicas() == Some(0)
            || (is_waking && self.workload.outlook.borrow().cause.is_none())
            || self.workload.target(&self.service, &self.port_name).is_some();
        plain(if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, String::new())
    }

    /// Nothing has been sent yet, so a pod that has just gone costs no call.
    async fn reach_pod(&self, admission: &mut Admission<'_>) -> Result<TcpStream, Code> {
        let Workload { id, members, outlook, .. } = &*self.workload;
        let (mut members, mut outlook) = (members.subscribe(), outlook.subscribe());
        let mut has_warned = false;
        loop {
            if let Some(target) = self.workload.target(&self.service, &self.port_name) {
                // The pod may differ from its template, and a policy may have changed meanwhile.
                admission.check(&target).await?;
                let pod = SocketAddr::new(target.address, target.port);
                let connected = timeout(CONNECT_LIMIT, TcpStream::connect(pod)).await;
                match connected.unwrap_or_else(|late| Err(late.into())) {
                    Ok(stream) => return Ok(stream),
                    Err(_) if std::mem::replace(&mut has_warned, true) => {}
                    Err(error) => tracing::warn!(workload = %id, "cannot reach {pod}: {error}"),
                }
                sleep(AFTER_ERROR).await;
                continue;
            }
            let seen = outlook.borrow().clone();
            if let Some(code) = seen.cause.filter(|_| seen.is_hopeless) {
                return Err(code);
            }
            tokio::select! {
                _ = members.changed() => {}
                _ = outlook.changed() => {}
            }
        }
    }

    /// It gives only the code, since the diagnosis may quote a log and the caller may be anyone.
    async fn refuse(&self, request: Request, code: Code) -> Response {
        let content_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let is_grpc = content_type.is_some_and(|it| it.starts_with(b"application/grpc"));
        let mut body = request.into_body();
        let discard = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = timeout(DISCARD_LIMIT, discard).await;

        let name = HeaderValue::from_static(code.as_str());
        let (status, grpc_status, text) = match code {
            Code::CallerRefused => (
                StatusCode::FORBIDDEN,
                PERMISSION_DENIED,
                "a NetworkPolicy does not allow this call",
            ),
            _ => (
                StatusCode::SERVICE_UNAVAILABLE,
                UNAVAILABLE,
                "there is no pod to answer; `candor why` tells more",
            ),
        };
        let mut response = match is_grpc {
            true => plain(StatusCode::OK, String::new()),
            false => plain(status, format!("{text}  [{code}]\n")),
        };
        let headers = response.headers_mut();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if is_grpc {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            headers.insert("grpc-status", HeaderValue::from_static(grpc_status));
            headers.insert("grpc-message", name.clone());
        }
        headers.insert(CAUSE_HEADER, name);
        response
    }
}

/// Counts a call for as long as it lives, which ends early if the caller hangs up.
struct Call<'a> {
    workload: &'a Workload,
    is_held: bool,
}

impl<'a> Call<'a> {
    fn held(workload: &'a Workload) -> Self {
        workload
            .calls
            .send_modify(|calls| (calls.all, calls.held) = (calls.all + 1, calls.held + 1));
        Self { workload, is_held: true }
    }

    fn release(&mut self) {
        if std::mem::take(&mut self.is_held) {
            self.workload.calls.send_modify(|calls| calls.held -= 1);
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.release();
        self.workload.calls.send_modify(|calls| calls.all -= 1);
    }
}

async fn forward(request: Request, pod: TcpStream) -> hyper::Result<Response> {
    let _ = pod.set_nodelay(true);
    let pod = TokioIo::new(pod);
    // A connection's error also ends the call on it, which reports it.
    let response = if request.version() == Version::HTTP_2 {
        let (mut sender, connection) =
            client::conn::http2::handshake(TokioExecutor::new(), pod).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = client::conn::http1::handshake(pod).await?;
        tokio::spawn(connection);
        let mut response = sender.send_request(request).await?;
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    };
    Ok(response.map(Either::Left))
}

fn plain(status: StatusCode, text: String) -> Response {
    let mut response = Response::new(Either::Right(Full::new(text.into())));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
