//! Deletes the files that `candor deploy` stored for a model, once the model has been deleted.
//!
//! They have no owner reference, by which a restore would lose them. So they go only with a model
//! that this process has seen, and never because their model has not been restored yet.

use candor_api::Kind;
use candor_api::history::Record;
use candor_api::model::child_name;

use crate::cache::Live;
use crate::context::Context;
use crate::key::{Key, Resource};
use crate::server::ApiError;

const LABEL: &str = "candor.run/files-of";

pub(crate) async fn delete(context: &Context, gone: &Key) -> Result<(), ApiError> {
    if gone.resource != Resource::of(Kind::SeldonDeployment) || !context.cache().has_planned(gone) {
        return Ok(());
    }
    let name = child_name(&gone.name);
    // After `--cascade=orphan` its pods run on, and need them.
    let service = context.cache().get(&Resource::SERVICE.key(&gone.namespace, &name));
    if service.is_some_and(|service| Key::parent_of(&service.object).is_none()) {
        return Ok(());
    }
    let labelled = format!("{LABEL}={name}");
    let selector = ("labelSelector", labelled.as_str());
    for files in context.server.list(Resource::CONFIG_MAP, &gone.namespace, selector).await? {
        let key = Resource::CONFIG_MAP.key_of(&files);
        if !is_used_by_another(context, gone, &key) && context.server.get(gone).await?.is_none() {
            context.delete(&key, &files).await?;
        }
    }
    Ok(())
}

/// A copy of the model under another name has the same files.
fn is_used_by_another(context: &Context, gone: &Key, files: &Key) -> bool {
    let cache = context.cache();
    let keys = cache.keys(Resource::REVISION, Some(&gone.namespace));
    keys.filter_map(|key| cache.get(key)).any(|Live { object, .. }| {
        Key::subject_of(&object).as_ref() != Some(gone)
            && Record::of(&object).is_some_and(|record| record.config_maps.contains(&files.name))
    })
}
