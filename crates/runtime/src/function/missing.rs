//! The next step when code imports a package that is not installed.

use candor_api::quoted;

/// What precedes the module's name in an interpreter's error, and the file that lists packages.
const SIGNS: [(&str, &str); 3] = [
    ("ModuleNotFoundError: No module named '", "requirements.txt"),
    ("Error: Cannot find module '", "package.json"),
    ("[ERR_MODULE_NOT_FOUND]: Cannot find package '", "package.json"),
];

pub(super) fn fix(traceback: &str) -> Option<String> {
    traceback.lines().rev().find_map(|line| {
        let (rest, list) =
            SIGNS.iter().find_map(|(sign, list)| Some((line.split_once(sign)?.1, list)))?;
        let module = rest.split_once('\'').filter(|(it, _)| !it.starts_with(['.', '/']))?.0;
        Some(format!(
            "add the package that provides {} to {list}, or correct the import",
            quoted(module)
        ))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_package_is_told_from_a_file_of_the_project() {
        for (error, expected) in [
            ("ModuleNotFoundError: No module named 'yaml'", Some("`yaml` to requirements.txt")),
            ("Error: Cannot find module 'lodash'\n- app.js", Some("`lodash` to package.json")),
            ("Error [ERR_MODULE_NOT_FOUND]: Cannot find package 'a' imported", Some("`a` to pack")),
            ("Error [ERR_MODULE_NOT_FOUND]: Cannot find module 'a.js' imported from b.js", None),
            ("Error: Cannot find module './helper'", None),
            ("KeyError: 'yaml'", None),
        ] {
            match (super::fix(error), expected) {
                (Some(fix), Some(expected)) => assert!(fix.contains(expected), "{fix}"),
                (fix, _) => assert_eq!(fix.as_deref(), expected, "{error}"),
            }
        }
    }
}
