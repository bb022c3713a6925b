//! The store on loopback, with a door that takes `NAMESPACE:ACCOUNT:UID` as a token.

// A link to `provision`'s file, which `cargo package` copies in.
mod packages;
#[cfg(target_os = "linux")]
mod pods;
mod requests;

use std::path::PathBuf;
use std::sync::Arc;

use candor_api::store::AUDIENCE;
use futures::FutureExt;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::Store;
use crate::caller::Door;

const CAPACITY: u64 = 8 << 20;
const SHOP: &str = "shop:default:1";

struct Running {
    store: Arc<Store>,
    url: String,
    folder: Arc<TempDir>,
}

impl Running {
    async fn start() -> Self {
        Self::start_in(Arc::new(tempfile::tempdir().unwrap())).await
    }

    async fn start_in(folder: Arc<TempDir>) -> Self {
        #[expect(deprecated, reason = "as in the binary")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let door = Door::new(|token| {
            let status = token.rsplit_once(':').map_or(json!({}), |(account, uid)| {
                let user =
                    json!({"username": format!("system:serviceaccount:{account}"), "uid": uid});
                json!({"authenticated": true, "audiences": [AUDIENCE], "user": user})
            });
            std::future::ready(Ok(serde_json::from_value(status).unwrap())).boxed()
        });
        let store = Arc::new(Store::behind(door, folder.path(), CAPACITY).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(Arc::clone(&store).serve(listener));
        Self { store, url, folder }
    }

    fn files(&self) -> Vec<PathBuf> {
        std::fs::read_dir(self.folder.path()).unwrap().map(|file| file.unwrap().path()).collect()
    }

    #[track_caller]
    fn only_file(&self) -> PathBuf {
        let [file] = &self.files()[..] else { panic!("{:?}", self.files()) };
        file.clone()
    }
}
