//! Kubernetes's rules for names, labels and annotations.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::decode::missing;
use crate::{FieldPath, Problem, quoted};

const MAX_ANNOTATIONS: usize = 256 << 10;

pub(crate) struct Rule {
    allows: fn(&str) -> bool,
    what: &'static str,
    hint: &'static str,
}

pub(crate) const SUBDOMAIN: Rule = Rule {
    allows: is_subdomain,
    what: "name",
    hint: "use up to 253 lowercase letters, digits, `-` and `.`, with a letter or digit at each end",
};

pub(crate) const FUNCTION: Rule = Rule {
    allows: |name| is_label(name) && name.starts_with(|c: char| c.is_ascii_lowercase()),
    what: "function name",
    hint: "it also names a Service: use up to 63 lowercase letters, digits and `-`, starting with a letter",
};

/// A long one is shortened for its children.
pub(crate) const MODEL: Rule = Rule {
    allows: |name| name.len() <= 253 && is_dns_part(name) && name.starts_with(char::is_lowercase),
    what: "model name",
    hint: "it also names Services: use lowercase letters, digits and `-`, starting with a letter",
};

pub(crate) const SERVICE: Rule = Rule {
    allows: FUNCTION.allows,
    what: "Service name",
    hint: "use up to 63 lowercase letters, digits and `-`, starting with a letter",
};

pub(crate) const PART: Rule = Rule {
    allows: is_label,
    what: "name",
    hint: "it is part of a Service's name: use up to 63 lowercase letters, digits and `-`",
};

/// Gateways read `namespace/name` and `name@provider` as references that leave the namespace.
pub(crate) const SECRET: Rule = Rule {
    allows: is_subdomain,
    what: "Secret name",
    hint: "name a Secret in the trigger's own namespace, in lowercase letters, digits, `-` and `.`",
};

pub(crate) const HOST: Rule = Rule {
    allows: |host| {
        is_subdomain(host.strip_prefix("*.").unwrap_or(host))
            && host.parse::<std::net::Ipv4Addr>().is_err()
    },
    what: "host name",
    hint: "write a lowercase DNS name such as api.example.com: no scheme, port, path or IP address",
};

/// With the number of a revision, it is the value of a label.
pub(crate) const CONFIG: Rule = Rule {
    allows: |name| name.len() <= 58 && is_subdomain(name),
    what: "DeploymentConfig name",
    hint: "it also labels pods: use up to 58 lowercase letters, digits, `-` and `.`",
};

pub(crate) const CONTAINER: Rule =
    Rule { allows: is_label, what: "container name", hint: NAMESPACE.hint };

pub(crate) const STREAM: Rule = Rule {
    allows: is_subdomain,
    what: "ImageStream name",
    hint: "write STREAM:TAG, with no registry; another namespace goes in `namespace`",
};

pub(crate) const TAG: Rule = Rule {
    allows: |tag| {
        let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_.".contains(&b);
        (1..=128).contains(&tag.len())
            && !tag.starts_with(['-', '.'])
            && tag.bytes().all(is_allowed)
    },
    what: "tag",
    hint: "use up to 128 letters, digits, `-`, `_` and `.`",
};

pub(crate) const IMAGE: Rule = Rule {
    allows: |image| !image.contains("://") && image.bytes().all(|b| b.is_ascii_graphic()),
    what: "image",
    hint: "write it as in quay.io/team/shop:1.2, with no scheme or spaces",
};

pub(crate) const NAMESPACE: Rule = Rule {
    allows: is_label,
    what: "namespace",
    hint: "use up to 63 lowercase letters, digits and `-`, with a letter or digit at each end",
};

const KEY: Rule = Rule {
    allows: |key| match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_word(name),
        None => is_word(key),
    },
    what: "key",
    hint: "use up to 63 letters, digits, `-`, `_` and `.`, after an optional prefix such as example.com/",
};

const LABEL_VALUE: Rule = Rule {
    allows: |value| value.is_empty() || is_word(value),
    what: "label value",
    hint: "use up to 63 letters, digits, `-`, `_` and `.`, or make it an annotation",
};

impl Rule {
    pub(crate) fn check(&self, path: impl Into<FieldPath>, name: &str) -> Option<Problem> {
        let problem =
            || Problem::error(path, format!("{} is not a valid {}", quoted(name), self.what));
        (!(self.allows)(name)).then(|| problem().hint(self.hint))
    }
}

pub(crate) fn validate_metadata(metadata: &ObjectMeta, rule: &Rule, problems: &mut Vec<Problem>) {
    problems.extend(match &metadata.name {
        Some(name) => rule.check("metadata.name", name),
        None => Some(missing("metadata.name", "give the object a name")),
    });
    if let Some(namespace) = metadata.namespace.as_ref().filter(|name| !name.is_empty()) {
        problems.extend(NAMESPACE.check("metadata.namespace", namespace));
    }
    if let Some(labels) = &metadata.labels {
        validate_labels(labels, &"metadata.labels".into(), problems);
    }
    let annotations = metadata.annotations.iter().flatten();
    if annotations.map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATIONS {
        let message = format!("a cluster holds up to {} KiB of annotations", MAX_ANNOTATIONS >> 10);
        problems.push(
            Problem::warning("metadata.annotations", message).hint("move the text to a ConfigMap"),
        );
    }
    for (key, _) in metadata.annotations.iter().flatten() {
        // Unlike a label's, an annotation's prefix may have capitals.
        let path = FieldPath::from("metadata.annotations").key(key);
        problems.extend(KEY.check(path, &key.to_ascii_lowercase()));
    }
}

pub(crate) fn validate_labels(
    labels: &BTreeMap<String, String>,
    path: &FieldPath,
    problems: &mut Vec<Problem>,
) {
    for (key, value) in labels {
        problems.extend(KEY.check(path.key(key), key));
        problems.extend(LABEL_VALUE.check(path.key(key), value));
    }
}

pub(crate) fn is_label(name: &str) -> bool {
    name.len() <= 63 && is_dns_part(name)
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_part)
}

fn is_dns_part(part: &str) -> bool {
    has_plain_ends(part) && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_word(word: &str) -> bool {
    let is_allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_.".contains(&b);
    word.len() <= 63 && has_plain_ends(word) && word.bytes().all(is_allowed)
}

fn has_plain_ends(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(is_plain) && word.ends_with(is_plain)
}
