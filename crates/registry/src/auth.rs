//! Answers a registry's challenge, with a token from its realm or with a password.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use url::Url;

use crate::download::read_whole;
use crate::error::Fault;
use crate::guard::Guard;
use crate::names::Repository;

const MAX_ANSWER_BYTES: u64 = 64 << 10;
const MAX_TOKENS: usize = 1024;
const DEFAULT_SECONDS: u64 = 60;
const MAX_SECONDS: u64 = 3600;

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl Credentials {
    fn header(&self) -> Result<HeaderValue, Fault> {
        secret(&format!(
            "Basic {}",
            STANDARD.encode(format!("{}:{}", self.username, self.password))
        ))
    }
}

/// Keeps only tokens that were given to nobody in particular, so no caller gets another's rights.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<HashMap<Repository, (HeaderValue, Instant)>>);

impl Tokens {
    pub(crate) fn anonymous(&self, repository: &Repository) -> Option<HeaderValue> {
        let tokens = self.0.lock();
        let (token, expiry) = tokens.get(repository)?;
        (Instant::now() < *expiry).then(|| token.clone())
    }

    /// The `Authorization` that the headers of a 401 ask for.
    pub(crate) async fn answer(
        &self,
        guard: &Guard,
        refusal: &HeaderMap,
        repository: &Repository,
        credentials: Option<&Credentials>,
    ) -> Result<HeaderValue, Fault> {
        let Some(realm) = realm(refusal, repository) else {
            return credentials.ok_or(Fault::Denied)?.header();
        };
        let (token, lifetime) = request_token(guard, realm, credentials).await?;
        if credentials.is_none() {
            let mut tokens = self.0.lock();
            if tokens.len() >= MAX_TOKENS {
                tokens.clear();
            }
            tokens.insert(repository.clone(), (token.clone(), Instant::now() + lifetime));
        }
        Ok(token)
    }
}

/// Where to ask for a token. The scope is our own, whatever the challenge suggests.
fn realm(refusal: &HeaderMap, repository: &Repository) -> Option<Url> {
    let values = refusal.get_all(WWW_AUTHENTICATE).iter().flat_map(HeaderValue::to_str);
    let mut challenges = values.flat_map(|value| http_auth::ChallengeParser::new(value).flatten());
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name: &str| {
        let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped())
    };
    let mut url = Url::parse(&parameter("realm")?).ok()?;
    url.query_pairs_mut()
        .extend_pairs(parameter("service").map(|service| ("service", service)))
        .append_pair("scope", &format!("repository:{}:pull", repository.path()));
    Some(url)
}

async fn request_token(
    guard: &Guard,
    realm: Url,
    credentials: Option<&Credentials>,
) -> Result<(HeaderValue, Duration), Fault> {
    #[derive(Deserialize)]
    struct Answer {
        token: Option<String>,
        access_token: Option<String>,
        expires_in: Option<u64>,
    }

    let mut headers = HeaderMap::new();
    if let Some(credentials) = credentials {
        headers.insert(AUTHORIZATION, credentials.header()?);
    }
    let response = guard.send(Method::GET, realm, headers).await?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
            return Err(Fault::Denied);
        }
        status => return Err(Fault::Unavailable(format!("its token service answered {status}"))),
    }
    // The parser's error is dropped, as it may quote a token.
    let no_token = || Fault::Unavailable("its token service answered with no token".into());
    let body = read_whole(response, MAX_ANSWER_BYTES).await?;
    let answer: Answer = serde_json::from_slice(&body).map_err(|_| no_token())?;
    let token = answer.token.into_iter().chain(answer.access_token).find(|token| !token.is_empty());
    let seconds = answer.expires_in.unwrap_or(DEFAULT_SECONDS).min(MAX_SECONDS);
    Ok((secret(&format!("Bearer {}", token.ok_or_else(no_token)?))?, Duration::from_secs(seconds)))
}

fn secret(text: &str) -> Result<HeaderValue, Fault> {
    let unfit = |_| Fault::Unavailable("its token does not fit in a header".into());
    let mut value = HeaderValue::from_str(text).map_err(unfit)?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_realm_is_asked_only_for_a_pull_of_the_repository() {
        let repository = Repository::new("lab", "team/app").unwrap();
        let scope = "scope=repository%3Ateam%2Fapp%3Apull";
        for (challenge, expected) in [
            (
                r#"Bearer realm="https://a.example/t",service="a b",scope="repository:x:pull,push""#,
                Some(format!("https://a.example/t?service=a+b&{scope}")),
            ),
            (
                r#"Basic realm="x", bearer Realm="https://a.example/t?v=2""#,
                Some(format!("https://a.example/t?v=2&{scope}")),
            ),
            (r#"Basic realm="https://a.example/t""#, None),
            (r#"Bearer realm="nowhere"#, None),
        ] {
            let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, challenge.parse().unwrap())]);
            assert_eq!(realm(&headers, &repository).map(String::from), expected);
        }
    }
}
