//! Decides which packages a model needs, and in which versions. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

/// The release whose contract the Python server follows.
pub(super) const SELDON_CORE: &str = "seldon-core==1.17.1";
/// XGBoost without its GPU libraries, which are hundreds of megabytes, is built only for some.
const HAS_SMALL_XGBOOST: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));

/// The versions that saved a model.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Saved {
    sklearn: Option<String>,
    /// Major and minor, since some patch releases exist only for other languages.
    xgboost: Option<String>,
}

/// The modules that one place has, each with its version if that is known.
pub(super) type Provided = BTreeMap<String, Option<String>>;

impl Saved {
    /// For messages, such as `scikit-learn 1.3.2`.
    pub(super) fn describe(&self) -> Option<String> {
        let all = [("scikit-learn", &self.sklearn), ("XGBoost", &self.xgboost)];
        let known = all.iter().filter_map(|(name, it)| Some(format!("{name} {}", it.as_ref()?)));
        known.reduce(|first, second| format!("{first} and {second}"))
    }

    pub(super) fn has_sklearn(&self) -> bool {
        self.sklearn.is_some()
    }

    /// pip's constraints for every install of this model.
    pub(super) fn constraints(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(version) = &self.sklearn {
            lines.push(format!("scikit-learn=={version}"));
            // These releases do not declare the later ones that break them.
            let limits: [(&[u32], _); 3] =
                [(&[1, 4, 2], "numpy<2"), (&[1, 1, 3], "scipy<1.11"), (&[1, 0], "numpy<1.24")];
            let apply = limits.into_iter().filter(|(fixed_in, _)| is_before(version, fixed_in));
            lines.extend(apply.map(|(_, limit)| limit.to_owned()));
        }
        if let Some(version) = &self.xgboost {
            // Files from before 1.0 record no version, and all of 1.x reads them.
            let series = if is_before(version, &[1]) { "1" } else { version };
            lines.extend(["xgboost", "xgboost-cpu"].map(|name| format!("{name}=={series}.*")));
            lines.extend(is_before(version, &[2, 1]).then(|| "numpy<2".to_owned()));
        }
        lines
    }

    fn fits(&self, module: &str, version: Option<&str>) -> bool {
        match (module, &self.sklearn, &self.xgboost) {
            ("sklearn", Some(saved), _) => version == Some(saved),
            ("xgboost", _, Some(saved)) => {
                version.is_some_and(|it| it.starts_with(&format!("{saved}.")))
            }
            _ => true,
        }
    }

    fn package<'a>(&self, module: &'a str) -> &'a str {
        let is_old = self.xgboost.as_ref().is_some_and(|version| is_before(version, &[2, 1]));
        match module {
            "sklearn" => "scikit-learn",
            "yaml" => "PyYAML",
            "xgboost" if HAS_SMALL_XGBOOST && !is_old => "xgboost-cpu",
            same => same,
        }
    }
}

/// What to install besides the model's own requirements.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Additions {
    pub(super) packages: Vec<String>,
    /// Keeps the numpy that the interpreter's other packages were built for.
    pub(super) numpy: Option<String>,
    /// It is installed without its declared dependencies: those serve its own server, and rule
    /// out numpy 2 and Python 3.13.
    pub(super) seldon_core: bool,
}

/// `own` comes from the model's requirements, which were installed under its constraints.
pub(super) fn additions(
    needed: &BTreeSet<&str>,
    saved: &Saved,
    own: &Provided,
    interpreter: &Provided,
) -> Additions {
    let mut wanted = needed.clone();
    let has = |module| own.contains_key(module) || interpreter.contains_key(module);
    let seldon_core = wanted.remove("seldon_core") && !has("seldon_core");
    if seldon_core {
        wanted.extend(["flask", "numpy", "prometheus_client", "protobuf"]);
    }
    wanted.retain(|module| !own.contains_key(*module));
    let fits = |module: &str| {
        interpreter.get(module).is_some_and(|version| saved.fits(module, version.as_deref()))
    };
    // Another scikit-learn or XGBoost may bring another numpy, which the interpreter's own
    // packages need not work with. So then none of them is used.
    let replaces = ["sklearn", "xgboost"].iter().any(|it| wanted.contains(it) && !fits(it))
        && !saved.constraints().is_empty();
    wanted.retain(|module| replaces || !fits(module));
    let keeps_numpy = !replaces && !own.contains_key("numpy");
    Additions {
        packages: wanted.into_iter().map(|module| saved.package(module).to_owned()).collect(),
        numpy: interpreter.get("numpy").filter(|_| keeps_numpy).cloned().flatten(),
        seldon_core,
    }
}

fn is_before(version: &str, other: &[u32]) -> bool {
    version.split('.').map(|part| part.parse().unwrap_or(0)).lt(other.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(sklearn: &str, xgboost: &str) -> Saved {
        let known = |version: &str| (!version.is_empty()).then(|| version.to_owned());
        Saved { sklearn: known(sklearn), xgboost: known(xgboost) }
    }

    #[test]
    fn old_releases_get_the_numpy_of_their_time() {
        for (sklearn, xgboost, expected) in [
            ("", "", ""),
            ("1.4.2", "", "scikit-learn==1.4.2"),
            ("1.10.0", "", "scikit-learn==1.10.0"),
            ("1.4.1.post1", "", "scikit-learn==1.4.1.post1 numpy<2"),
            ("0.24.2", "", "scikit-learn==0.24.2 numpy<2 scipy<1.11 numpy<1.24"),
            ("", "2.1", "xgboost==2.1.* xgboost-cpu==2.1.*"),
            ("", "0.0", "xgboost==1.* xgboost-cpu==1.* numpy<2"),
        ] {
            assert_eq!(saved(sklearn, xgboost).constraints().join(" "), expected);
        }
    }

    #[test]
    fn the_interpreters_packages_are_used_only_if_they_fit() {
        let provided = |text: &str| -> Provided {
            let pairs = text.split_whitespace().filter_map(|it| it.split_once('='));
            pairs.map(|(module, version)| (module.into(), Some(version.into()))).collect()
        };
        let needed = BTreeSet::from(["numpy", "pandas", "sklearn"]);
        for (own, interpreter, packages, numpy) in [
            ("", "", "numpy pandas scikit-learn", None),
            ("", "numpy=1.26.4 pandas=2 sklearn=1.3.2", "", Some("1.26.4")),
            ("", "numpy=1.26.4 sklearn=1.3.2", "pandas", Some("1.26.4")),
            ("", "numpy=2.4.0 pandas=3 sklearn=1.9.1", "numpy pandas scikit-learn", None),
            ("numpy=1.25.0 sklearn=1.3.2", "numpy=2.4.0 sklearn=1.9.1", "pandas", None),
        ] {
            let added =
                additions(&needed, &saved("1.3.2", ""), &provided(own), &provided(interpreter));
            assert_eq!((&*added.packages.join(" "), added.numpy.as_deref()), (packages, numpy));
        }
    }
}
