//! Hands reports of failing calls to the kubelet, as [`candor_api::calls`] describes.
//!
//! Any caller can ask for `/healthz`, also from the node's address if a Service or a gateway
//! passes it on. So the kubelet is redirected to a port that no Service leads to, and that port
//! answers only the node.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use candor_api::calls::CallReport;
use http::header::{HOST, LOCATION, USER_AGENT};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;

use super::listen_everywhere;
use super::outcomes::{Due, Outcomes};
use crate::function::CallFailed;
use crate::log::Log;
use crate::server::{self, Request, Responder, Response, plain};

type Summarise = dyn Fn(&str) -> Vec<String> + Send + Sync;

/// What a pod on a cluster needs in order to report.
pub struct Reporting {
    pub node: IpAddr,
    /// The file that exists while the function's status says that calls fail.
    pub marker: PathBuf,
    /// Gives the telling lines of an error, without secrets.
    pub summarise: Box<Summarise>,
}

pub(super) struct Reporter {
    reporting: Reporting,
    /// Where a kubelet's probes come from: the node, or its end of the pod's network.
    kubelet: Vec<IpAddr>,
    has_met_kubelet: AtomicBool,
    port: u16,
    successes: AtomicU64,
    outcomes: Mutex<Outcomes>,
}

impl Reporter {
    /// Its port is served for as long as the process lives.
    pub(super) fn start(reporting: Reporting, log: &Log) -> std::io::Result<Arc<Self>> {
        let (listener, address) = listen_everywhere(0)?;
        // Without the table, the node's own address is the only one to trust.
        let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
        let reporter = Arc::new(Self {
            kubelet: default_gateway(&routes).into_iter().chain([reporting.node]).collect(),
            reporting,
            has_met_kubelet: AtomicBool::new(false),
            port: address.port(),
            successes: AtomicU64::new(0),
            outcomes: Mutex::default(),
        });
        let (responder, log) = (Arc::clone(&reporter), log.clone());
        tokio::spawn(async move {
            server::serve(listener, responder, &log, std::future::pending()).await;
        });
        Ok(reporter)
    }

    pub(super) fn note(&self, response: &mut Response, trigger: Option<&HeaderValue>) {
        let status = response.status();
        let error = match response.extensions_mut().remove::<CallFailed>() {
            Some(CallFailed::Handler(error)) => error,
            Some(CallFailed::Refused) => return,
            None if status.is_server_error() => format!("the handler answered {status}"),
            // A worker refuses a malformed body with these, before the handler runs.
            None if matches!(status.as_u16(), 400 | 413 | 415) => return,
            None => {
                self.successes.fetch_add(1, Relaxed);
                return;
            }
        };
        let trigger = trigger.and_then(|name| name.to_str().ok()).filter(|name| is_name(name));
        self.outcomes.lock().note_failure(error, trigger, self.successes.load(Relaxed));
    }

    /// What to answer a probe that would succeed, if there is something to report.
    pub(super) fn answer_probe(&self, probe: &Probe, peer: &str) -> Option<Response> {
        let Some(host) = probe.host.as_ref().filter(|_| self.is_kubelet(peer)) else {
            // A mesh, or a network that hides the kubelet's address. It may as well be a caller.
            return if self.has_met_kubelet.load(Relaxed) { None } else { self.report(false) };
        };
        self.has_met_kubelet.store(true, Relaxed);
        self.due()?;
        let location = HeaderValue::try_from(format!("http://{host}:{}/", self.port)).ok()?;
        let mut response = plain(StatusCode::TEMPORARY_REDIRECT, "");
        response.headers_mut().insert(LOCATION, location);
        Some(response)
    }

    fn is_kubelet(&self, peer: &str) -> bool {
        peer.parse().is_ok_and(|peer| self.kubelet.contains(&peer))
    }

    fn due(&self) -> Option<Due> {
        let is_marked = self.reporting.marker.exists();
        self.outcomes.lock().due(self.successes.load(Relaxed), is_marked, Instant::now())
    }

    fn report(&self, with_error: bool) -> Option<Response> {
        let due = self.due()?;
        self.outcomes.lock().note_sent(&due, Instant::now());
        let lines = |error: &str| match with_error {
            true => (self.reporting.summarise)(error),
            false => Vec::new(),
        };
        let report = match due {
            Due::Succeeding => CallReport::Succeeding,
            Due::Failing(error) => CallReport::Failing { error: lines(&error) },
            Due::RunFailed { .. } if !with_error => return None,
            Due::RunFailed { trigger, error } => {
                CallReport::RunFailed { trigger, error: lines(&error) }
            }
        };
        Some(plain(StatusCode::MULTIPLE_CHOICES, report.to_string()))
    }
}

impl Responder for Reporter {
    async fn respond(&self, _: Request, peer: &str) -> Response {
        match self.is_kubelet(peer) {
            true => self.report(true).unwrap_or_default(),
            false => plain(StatusCode::FORBIDDEN, "Only the kubelet may ask here"),
        }
    }
}

/// A request that says it is a kubelet's.
pub(super) struct Probe {
    /// The address that it asked. A kubelet follows no redirect to another.
    host: Option<String>,
}

impl Probe {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        headers.get(USER_AGENT).filter(|agent| agent.as_bytes().starts_with(b"kube-probe/"))?;
        let asked = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_address = |host: &String| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        Some(Self { host: asked.map(|it| it.host().to_owned()).filter(is_address) })
    }
}

fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
    (1..=253).contains(&text.len()) && text.bytes().all(is_allowed)
}

/// `routes` is the kernel's table, which has addresses as numbers in the machine's byte order.
fn default_gateway(routes: &str) -> Option<IpAddr> {
    routes.lines().find_map(|route| {
        let mut fields = route.split_whitespace().skip(1);
        fields.next().filter(|destination| *destination == "00000000")?;
        let gateway = u32::from_str_radix(fields.next()?, 16).ok()?;
        Some(Ipv4Addr::from(gateway.to_ne_bytes()).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_that_of_the_default_route() {
        let routes =
            "Iface\tDestination\tGateway\neth0\t0001F40A\t00000000\neth0\t00000000\t0101F40A\n";
        assert_eq!(default_gateway(routes), Some([10, 244, 1, 1].into()));
        assert_eq!(default_gateway(""), None);
    }
}
