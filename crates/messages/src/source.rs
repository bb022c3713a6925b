//! What a broker must provide.

use std::time::Duration;

use bytes::Bytes;

/// The messages for one function.
pub(crate) trait Source {
    type Receipt: Receipt;

    /// The next message. `room` is how many more can be worked on, and with none it never
    /// resolves. Dropping the future loses nothing.
    async fn next(&mut self, room: usize) -> Message<Self::Receipt>;

    /// Stops receiving, and gives what has arrived that the broker would not send again.
    async fn close(self) -> Vec<Message<Self::Receipt>>;
}

pub(crate) struct Message<R> {
    pub(crate) topic: String,
    pub(crate) body: Bytes,
    /// None if the broker has forgotten the message already.
    pub(crate) receipt: Option<R>,
}

/// The hold on a message that the broker keeps until it is told otherwise.
pub(crate) trait Receipt {
    /// How often [`Self::extend`] must be called.
    const RENEWAL: Duration;

    /// The same in every delivery of the message.
    fn id(&self) -> String;

    /// Which delivery this is, from 1.
    fn attempt(&self) -> u32;

    /// Whether there is a place for dead letters.
    fn can_bury(&self) -> bool;

    async fn extend(&self) -> Result<(), String>;

    async fn acknowledge(&self) -> Result<(), String>;

    async fn redeliver(&self, after: Duration) -> Result<(), String>;

    /// Stores a copy as a dead letter, and succeeds only once the broker confirms that.
    async fn bury(&self, function: &str, reason: &str) -> Result<(), String>;
}
