//! Tells a route's prefix from a pattern, which no gateway is asked to match.

use crate::{Problem, quoted};

/// An error for a path such as `/users/*`, `/users/(.*)` or `/users/:id`.
pub fn check_literal_path(field: &str, path: &str) -> Option<Problem> {
    let is_pattern = |segment: &str| {
        segment.contains(['*', '(', '[', '{', '<', '|', '^'])
            || segment.starts_with(':')
            || segment.ends_with('$')
            || segment.contains(".+")
    };
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    let plain = segments.clone().position(is_pattern)?;
    let prefix = format!("/{}", Vec::from_iter(segments.take(plain)).join("/"));
    let message = format!("{} is not a plain URL path, and patterns are not matched", quoted(path));
    Some(Problem::error(field, message).hint(format!(
        "write {}, which covers every path below it; percent-encode a character that is meant as it is",
        quoted(&prefix)
    )))
}

#[cfg(test)]
mod tests {
    use super::check_literal_path;

    #[test]
    fn a_pattern_is_refused_with_the_prefix_that_covers_it() {
        for (path, prefix) in [
            ("/users/*", Some("`/users`")),
            ("/a/b/(.*)", Some("`/a/b`")),
            ("/users/:id/posts", Some("`/users`")),
            ("/v[12]/a", Some("`/`")),
            ("/a/.+", Some("`/a`")),
            ("/a/b$", Some("`/a`")),
            ("/v1/models/m:predict", None),
            ("/odata/$metadata", None),
            ("/c++/a.b", None),
        ] {
            let hint = check_literal_path("spec.path", path).and_then(|problem| problem.hint);
            assert_eq!(hint.is_some(), prefix.is_some(), "{path}");
            assert!(hint.unwrap_or_default().contains(prefix.unwrap_or_default()), "{path}");
        }
    }
}
