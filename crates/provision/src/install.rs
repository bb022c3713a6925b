//! Installs a function's dependencies into a cache, once for each interpreter and content.

mod entry;
mod error;
mod eviction;
mod inputs;
mod npm;
mod pin;
mod pip;
mod requirements;
mod store;
mod supervise;

use std::path::{Path, PathBuf};

use candor_api::Language;

pub use self::error::InstallError;
pub use self::pin::{installed_pin, read_pin};
pub(crate) use self::store::StoredCopy;
use crate::cache::Key;
use crate::{Interpreter, Report};

/// Where a function's dependencies are.
#[derive(Clone, Debug, Default)]
pub struct Dependencies {
    python_path: Vec<PathBuf>,
}

impl Dependencies {
    /// Folders for `sys.path`, in order, to follow the code's own. Add them with
    /// `site.addsitedir`, which honours their `.pth` files. Empty for Node.
    pub fn python_path(&self) -> &[PathBuf] {
        &self.python_path
    }
}

/// Installs what `code_dir`'s `requirements.txt` or `package.json` lists, unless it is cached.
///
/// `env` is the function's environment. For Node, `code_dir/node_modules` becomes a link into the
/// cache. Dropping the future stops the installer.
///
/// Where the variables of [`candor_api::store`] name a store, what it holds is fetched in place of
/// an install, and what is installed is put there. That needs a rustls provider in the process.
/// Where those of [`candor_api::pin`] name a pin, its versions are installed or none.
pub async fn install(
    interpreter: &Interpreter,
    code_dir: &Path,
    env: &[(String, String)],
    cache_dir: &Path,
    report: Report<'_>,
) -> Result<Dependencies, InstallError> {
    let absolute = |path| std::path::absolute(path).map_err(error::io("find", path));
    let job = Job {
        interpreter,
        code_dir: absolute(code_dir)?,
        env,
        cache_dir: absolute(cache_dir)?,
        report,
    };
    match interpreter.language() {
        Language::Python => Ok(Dependencies { python_path: pip::install(&job).await? }),
        Language::Node => npm::install(&job).await.map(|()| Dependencies::default()),
    }
}

/// The arguments of one [`install`].
struct Job<'a> {
    interpreter: &'a Interpreter,
    code_dir: PathBuf,
    env: &'a [(String, String)],
    cache_dir: PathBuf,
    report: Report<'a>,
}

impl Job<'_> {
    /// A variable as the installer will see it.
    fn variable(&self, name: &str) -> Option<String> {
        let own = self.env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone());
        own.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty())
    }

    /// The value that the function's own environment gives any of these names, in any case.
    fn own_variable(&self, names: &[&str]) -> Option<&str> {
        let is_named = |key: &str| names.iter().any(|name| key.eq_ignore_ascii_case(name));
        self.env.iter().rfind(|(key, _)| is_named(key)).map(|(_, value)| value.as_str())
    }

    /// The part of a cache key that does not come from files. Two functions that name different
    /// indexes must not get each other's packages.
    fn key(&self, settings_prefix: &str) -> Key {
        let mut key = Key::default();
        self.interpreter.add_to(&mut key);
        for (name, value) in self.env {
            if name.to_ascii_uppercase().starts_with(settings_prefix) {
                key.add(name).add(value);
            }
        }
        key
    }
}
