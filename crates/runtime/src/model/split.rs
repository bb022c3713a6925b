//! Shares calls among predictors, and copies some to a shadow.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;

use super::exchange::{Answer, Endpoint, Exchange, Fault, Operation};
use super::headers::puid;
use super::intake;
use super::metrics::{Metrics, Outcomes};
use super::reply::ReplyHeaders;

/// What the copies under way may hold between them, and the least that each counts for.
const SHADOW_BYTES: usize = 64 << 20;
const SHADOW_CALLS: usize = 256;
const SHADOW_TIME: Duration = Duration::from_secs(30);

/// A predictor, and its percentage of the calls.
pub(crate) struct Branch<E> {
    pub(crate) name: String,
    pub(crate) percent: u8,
    pub(crate) endpoint: Arc<E>,
}

pub(crate) struct Splitter<E> {
    /// Those that take calls, the largest share first.
    live: Vec<(Arc<E>, Counter)>,
    turns: Turns,
    shadow: Option<Shadow<E>>,
    reply_headers: Option<ReplyHeaders>,
}

struct Shadow<E> {
    endpoint: Arc<E>,
    /// A call is copied on the turns of the first.
    turns: Turns,
    room: Arc<Semaphore>,
    outcomes: Outcomes,
}

/// Deals out turns evenly, and in exact proportion over each round.
struct Turns {
    round: Vec<usize>,
    dealt: AtomicUsize,
}

impl Turns {
    fn new(weights: &[u8]) -> Self {
        let mut round: Vec<_> = (weights.iter().enumerate())
            .flat_map(|(index, &weight)| {
                (0..weight).map(move |turn| ((f64::from(turn) + 0.5) / f64::from(weight), index))
            })
            .collect();
        round.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self { round: round.into_iter().map(|(_, index)| index).collect(), dealt: 0.into() }
    }

    fn next(&self) -> usize {
        let turn = self.dealt.fetch_add(1, Ordering::Relaxed).checked_rem(self.round.len());
        turn.map_or(0, |turn| self.round[turn])
    }
}

impl<E: Endpoint> Splitter<E> {
    pub(crate) fn new(mut live: Vec<Branch<E>>, shadow: Option<Branch<E>>, of: &Metrics) -> Self {
        if live.iter().any(|branch| branch.percent > 0) {
            live.retain(|branch| branch.percent > 0);
        }
        live.sort_by_key(|branch| std::cmp::Reverse(branch.percent));
        let weights: Vec<_> = live.iter().map(|branch| branch.percent).collect();
        let shadow = shadow.map(|Branch { name, percent, endpoint }| Shadow {
            endpoint,
            turns: Turns::new(&[percent, 100_u8.saturating_sub(percent)]),
            room: Arc::new(Semaphore::new(SHADOW_BYTES)),
            outcomes: of.shadow_calls(&name),
        });
        let live = live.into_iter().map(|it| (it.endpoint, of.split_calls(&it.name))).collect();
        Self { live, turns: Turns::new(&weights), shadow, reply_headers: None }
    }

    /// Those to try in turn. If none was ready, one may be by now, so all are tried.
    fn order(&self, first: Option<usize>) -> impl Iterator<Item = &(Arc<E>, Counter)> + Send {
        let (before, after) = self.live.split_at(first.unwrap_or(0));
        let mut is_first = true;
        after.iter().chain(before).filter(move |(endpoint, _)| {
            std::mem::take(&mut is_first) || first.is_none() || endpoint.was_ready()
        })
    }

    fn first_ready(&self) -> Option<usize> {
        self.live.iter().position(|(endpoint, _)| endpoint.was_ready())
    }

    /// The turns of a predictor that is not ready are skipped, so the others keep their proportion.
    fn next_ready(&self) -> Option<usize> {
        let mut turns = self.turns.round.iter().map(|_| self.turns.next());
        turns.find(|turn| self.live[*turn].0.was_ready()).or_else(|| self.first_ready())
    }

    pub(crate) fn replying_with(self, headers: ReplyHeaders) -> Self {
        Self { reply_headers: Some(headers), ..self }
    }
}

impl<E: Endpoint + 'static> Endpoint for Splitter<E> {
    async fn answer(&self, mut exchange: Exchange) -> Result<Answer, Fault> {
        // Probes take no turn, or their rhythm could skew the shares.
        let is_call = matches!(exchange.operation, Operation::Step(_));
        let first = if is_call { self.next_ready() } else { self.first_ready() };
        if let (Some(shadow), true) = (&self.shadow, is_call) {
            puid(&mut exchange.headers);
            shadow.offer(&exchange);
        }
        let mut order = self.order(first).peekable();
        let mut passed_over = String::new();
        while let Some((endpoint, calls)) = order.next() {
            let spare = order.peek().map(|_| exchange.clone());
            match (endpoint.answer(exchange).await, spare) {
                (Err(fault), Some(spare)) if fault.is_unsent => {
                    passed_over += &format!("{fault}; then: ");
                    exchange = spare;
                }
                (Err(fault), None) if fault.is_unsent => {
                    return Err(Fault { message: passed_over + &fault.message, ..fault });
                }
                (outcome, _) => {
                    calls.inc_by(is_call.into());
                    return outcome;
                }
            }
        }
        Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, "the model has no live predictor"))
    }

    fn reply_headers(&self) -> Option<&ReplyHeaders> {
        self.reply_headers.as_ref()
    }
}

impl<E: Endpoint + 'static> Shadow<E> {
    fn offer(&self, exchange: &Exchange) {
        if self.turns.next() != 0 {
            return;
        }
        if !self.endpoint.was_ready() {
            self.outcomes.dropped.inc();
            return;
        }
        let size = exchange.payload.bytes.len().clamp(SHADOW_BYTES / SHADOW_CALLS, SHADOW_BYTES);
        let Ok(room) = Arc::clone(&self.room).try_acquire_many_owned(size as u32) else {
            self.outcomes.dropped.inc();
            return;
        };
        let (endpoint, outcomes) = (Arc::clone(&self.endpoint), self.outcomes.clone());
        let exchange = exchange.clone();
        tokio::spawn(async move {
            match tokio::time::timeout(SHADOW_TIME, intake::apart(endpoint.answer(exchange))).await
            {
                Ok(Ok(_)) => outcomes.delivered.inc(),
                _ => outcomes.failed.inc(),
            };
            drop(room);
        });
    }
}
