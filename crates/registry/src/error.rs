//! Why a registry gave nothing, by what the caller can do about it.

/// `subject` is an image or a blob by its full name. No variant holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the registry {registry} is not on the list of those that may be asked")]
    Unlisted { registry: String },
    /// Many registries say this of a repository that does not exist, too.
    #[error("the registry denies access to {subject}")]
    Denied { subject: String },
    #[error("the registry has no {subject}")]
    NotFound { subject: String },
    #[error(
        "the registry of {subject} points to {target}, which is neither a public HTTPS address nor an allowed host"
    )]
    Refused { subject: String, target: String },
    /// Asking again later may work.
    #[error("cannot get {subject} from its registry: {reason}")]
    Unavailable { subject: String, reason: String },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

/// An [`Error`] that does not know its subject yet.
pub(crate) enum Fault {
    Denied,
    NotFound,
    Refused(String),
    Unavailable(String),
}

impl Fault {
    pub(crate) fn about(self, subject: &str) -> Error {
        let subject = subject.to_owned();
        match self {
            Self::Denied => Error::Denied { subject },
            Self::NotFound => Error::NotFound { subject },
            Self::Refused(target) => Error::Refused { subject, target },
            Self::Unavailable(reason) => Error::Unavailable { subject, reason },
        }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        Self::Unavailable(causes(error))
    }
}

/// Leaves out the URL, whose query may be a signature.
pub(crate) fn causes(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
