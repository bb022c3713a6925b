//! Who is asking, as the API server says.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use candor_api::root_cause;
use candor_api::store::AUDIENCE;
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::CONNECTIONS;
use crate::ledger::Name;
use crate::refusal::Refusal;

/// Anyone can send a token, and the store must not pass a flood on to the API server.
const REVIEWS_AT_ONCE: usize = 16;
/// Shorter than a pod waits, so that it learns the reason.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(4);
const REQUESTS_PER_NAMESPACE: usize = CONNECTIONS / 2;

type Review = BoxFuture<'static, Result<TokenReviewStatus, String>>;

/// Lets callers in.
pub(crate) struct Door {
    review: Box<dyn Fn(String) -> Review + Send + Sync>,
    reviews: Semaphore,
    /// Each caller holds a clone of its namespace's value, so the clones count its requests.
    inside: Mutex<HashMap<String, Arc<()>>>,
}

/// A service account with a request under way.
pub(crate) struct Caller {
    pub(crate) account: Account,
    _place: Arc<()>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Account {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// An account that is made again under an old name may be someone else's.
    uid: String,
}

impl Door {
    pub(crate) fn new(review: impl Fn(String) -> Review + Send + Sync + 'static) -> Self {
        let reviews = Semaphore::new(REVIEWS_AT_ONCE);
        Self { review: Box::new(review), reviews, inside: Mutex::default() }
    }

    pub(crate) fn of_cluster(client: Client) -> Self {
        Self::new(move |token| review(Api::all(client.clone()), token).boxed())
    }

    pub(crate) async fn admit(&self, token: &str) -> Result<Caller, Refusal> {
        let review = async {
            let _turn = self.reviews.acquire().await;
            (self.review)(token.to_owned()).await
        };
        let silent = |_| Err(format!("the API server did not answer within {REVIEW_TIMEOUT:?}"));
        let status = timeout(REVIEW_TIMEOUT, review).await.unwrap_or_else(silent);
        let account = Account::of(status.map_err(Refusal::Unreviewed)?).ok_or(Refusal::Stranger)?;

        let mut inside = self.inside.lock();
        inside.retain(|_, places| Arc::strong_count(places) > 1);
        let places = inside.entry(account.namespace.clone()).or_default();
        if Arc::strong_count(places) > REQUESTS_PER_NAMESPACE {
            return Err(Refusal::Crowded);
        }
        Ok(Caller { account, _place: Arc::clone(places) })
    }
}

async fn review(api: Api<TokenReview>, token: String) -> Result<TokenReviewStatus, String> {
    let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token) };
    match api.create(&PostParams::default(), &TokenReview { spec, ..Default::default() }).await {
        Ok(review) => Ok(review.status.unwrap_or_default()),
        Err(kube::Error::Api(status)) => Err(status.message),
        Err(error) => Err(root_cause(&error)),
    }
}

impl Account {
    fn of(review: TokenReviewStatus) -> Option<Self> {
        // An authenticator that knows nothing of audiences accepts the token, and lists none.
        let is_for_us = review.audiences?.iter().any(|audience| audience == AUDIENCE);
        let user = review.user.filter(|_| is_for_us && review.authenticated == Some(true))?;
        let username = user.username?;
        let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        // It becomes part of a file's name.
        let is_label = namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_label.then_some(Self { namespace: namespace.into(), name: name.into(), uid: user.uid? })
    }

    /// The name of this account's entry for a key.
    pub(crate) fn entry(&self, key: &str) -> Name {
        let id = Sha256::digest([&self.name, &self.uid, key].join("\n"));
        Name { namespace: self.namespace.clone(), id: hex::encode(id) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_service_account_with_our_audience_is_let_in() {
        let account = |authenticated, audiences, username| {
            let user = json!({"username": username, "uid": "7"});
            let status =
                json!({"authenticated": authenticated, "audiences": audiences, "user": user});
            Account::of(serde_json::from_value(status).unwrap())
        };
        let (ours, shop) = (json!([AUDIENCE]), "system:serviceaccount:shop:till");
        let till = Account { namespace: "shop".into(), name: "till".into(), uid: "7".into() };
        assert_eq!(account(true, ours.clone(), shop), Some(till));
        for (authenticated, audiences, username) in [
            (false, ours.clone(), shop),
            (true, json!(null), shop),
            (true, json!(["https://kubernetes.default.svc"]), shop),
            (true, ours.clone(), "admin"),
            (true, ours.clone(), "system:serviceaccount:../shop:till"),
        ] {
            assert_eq!(account(authenticated, audiences, username), None, "{username}");
        }
    }
}
