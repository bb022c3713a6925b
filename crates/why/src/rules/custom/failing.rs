//! A function or a trigger that is ready, and whose status says that its calls or runs fail.

use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::object::Object;
use crate::render::span;
use crate::report::Finding;

pub(super) fn examine(ask: &Inquiry, object: &Object) -> Option<Finding> {
    let failure = object.at("status.failure");
    let code = failure.text("reason").parse().ok()?;
    let finding = Finding::new(code, failure.text("message"))
        .quote_all(failure.texts("evidence"))
        .quote(format!("reported {} ago", span(ask.since(failure.time("time")))));
    Some(finding.fix(failure.text("fix")))
}
