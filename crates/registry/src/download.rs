//! The bodies of a registry's answers.

use bytes::Bytes;
use reqwest::header::CONTENT_RANGE;
use reqwest::{Response, StatusCode};

use crate::error::{Error, Fault};

/// A blob or manifest from some offset on. The caller checks its digest.
pub struct Download {
    response: Response,
    /// What lies before the offset, from a server that ignores ranges.
    to_skip: u64,
    subject: String,
}

impl Download {
    pub(crate) fn new(response: Response, offset: u64, subject: &str) -> Result<Self, Fault> {
        let is_partial = response.status() == StatusCode::PARTIAL_CONTENT;
        let range = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
        if is_partial && !range.is_some_and(|range| range.starts_with(&format!("bytes {offset}-")))
        {
            return Err(Fault::Unavailable("it sent another range than was asked for".into()));
        }
        Ok(Self { response, to_skip: if is_partial { 0 } else { offset }, subject: subject.into() })
    }

    /// `None` at the end. Nothing is lost if the future is dropped.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            let chunk = self.response.chunk().await;
            let chunk = chunk.map_err(|error| Fault::from(error).about(&self.subject))?;
            let Some(chunk) = chunk else { return Ok(None) };
            let skipped = self.to_skip.min(chunk.len() as u64);
            self.to_skip -= skipped;
            if skipped < chunk.len() as u64 {
                return Ok(Some(chunk.slice(skipped as usize..)));
            }
        }
    }
}

pub(crate) async fn read_whole(mut response: Response, limit: u64) -> Result<Vec<u8>, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if (body.len() + chunk.len()) as u64 > limit {
            return Err(Fault::Unavailable(format!("its answer is larger than {limit} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
