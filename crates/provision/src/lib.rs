//! Puts code, models, interpreters and dependencies on disk.
//!
//! The steps are [`unpack`] or [`fetch_model`], [`Interpreter::find`] and [`install`]. Each error
//! displays as a whole message, next step included.

mod cache;
pub mod diagnosis;
mod install;
mod interpreter;
mod pinned;
mod process_group;
mod storage;
mod unpack;

pub use cache::{cache_dir, make_cache_private};
pub use install::{Dependencies, InstallError, install, installed_pin, read_pin};
pub use interpreter::{Interpreter, InterpreterError};
pub use pinned::{PinnedError, download_pinned};
pub use process_group::ProcessGroup;
pub use storage::{FetchError, fetch_model};
pub use unpack::{UnpackError, unpack};

/// Something to tell the user while a step runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// What is happening now.
    Progress(String),
    /// Something that may need their attention.
    Warning(String),
}

/// Receives each [`Notice`] as it arises.
pub type Report<'a> = &'a (dyn Fn(Notice) + Send + Sync + 'a);

/// Runs disk work off the event loop.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Cancelled: the runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
