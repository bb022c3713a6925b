//! What an ImageStream's status says of one tag.

use kube::api::DynamicObject;
use kube::{Api, Client};
use serde_json::Value;

use super::resource;

#[derive(Clone, Copy)]
pub(crate) struct TagStatus<'a>(&'a Value);

impl<'a> TagStatus<'a> {
    pub(crate) fn of(stream: &'a DynamicObject, tag: &str) -> Option<Self> {
        stream.data["status"]["tags"].as_array()?.iter().find(|it| it["tag"] == tag).map(Self)
    }

    pub(crate) fn image(self) -> Option<&'a str> {
        self.0["items"][0]["dockerImageReference"].as_str()
    }

    /// Whether its image is still that of an earlier source.
    pub(crate) fn is_pending(self) -> bool {
        self.0["pending"] == true
    }

    /// That of the request which was last answered.
    pub(crate) fn generation(self) -> Option<i64> {
        self.0["request"]["generation"].as_i64()
    }

    /// The code and message of the last lookup, if it failed.
    pub(crate) fn failure(self) -> Option<(&'a str, &'a str)> {
        let condition = &self.0["conditions"][0];
        condition["reason"].as_str().zip(condition["message"].as_str())
    }
}

pub(crate) fn streams(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &resource(candor_api::Kind::ImageStream))
}
