//! Which files a project ships.

use candor_manifest::Loaded;

use crate::projects::{PROJECT, packaged};
use crate::{findings, folder, load_path};

const FILES: [&str; 9] = [
    ".aws/id",
    ".k.pem",
    "[id].js",
    "a.key",
    "a.pem",
    "b1.txt",
    "lib/a.py",
    "lib/b.pem",
    "lib/sub/c.py",
];

fn load_with(package: &str) -> Loaded {
    let project = format!("{PROJECT}package: {{{package}}}");
    let others = [("serverless.yml", &*project), ("app.py", "")];
    load_path(folder(&[&FILES.map(|name| (name, ""))[..], &others].concat()).path())
}

fn left_out(loaded: &Loaded) -> String {
    let shipped = packaged(loaded);
    Vec::from_iter(FILES.into_iter().filter(|name| !shipped.contains(&format!("644 {name}"))))
        .join(" ")
}

/// Each result is that of micromatch, with backslashes as on Windows where they escape nothing.
#[test]
fn patterns_match_as_for_the_framework() {
    for (package, expected) in [
        ("exclude: ['*.@(pem|key)']", ".k.pem a.key a.pem"),
        ("exclude: ['**/*.+(pem|key)']", ".k.pem a.key a.pem lib/b.pem"),
        ("exclude: ['**.pem']", ".k.pem a.pem lib/b.pem"),
        ("exclude: ['./a.{pem,key}']", "a.key a.pem"),
        ("exclude: ['a.(pem|key)']", "a.key a.pem"),
        ("exclude: ['a.!(pem)']", "a.key"),
        ("exclude: ['lib/!(a).*']", "lib/b.pem"),
        ("exclude: ['*/**']", ".aws/id lib/a.py lib/b.pem lib/sub/c.py"),
        ("exclude: ['b[0-9]+.txt', 'a(b)?.key']", "a.key b1.txt"),
        ("exclude: ['?(a).k*']", ".k.pem a.key"),
        ("exclude: ['b*([0-9]).txt', '[id].js']", "[id].js b1.txt"),
        ("exclude: ['?{1..3}.txt', '\\[id\\].js']", "[id].js b1.txt"),
        ("exclude: ['lib\\sub\\**', 'lib\\*.pem']", "lib/b.pem lib/sub/c.py"),
        ("exclude: ['lib/**', '!lib/**/*.py']", "lib/b.pem"),
        ("exclude: ['lib/**'], include: ['*']", "lib/a.py lib/b.pem lib/sub/c.py"),
        ("exclude: [lib/b.pem], include: [lib]", "lib/b.pem"),
        (
            "patterns: ['!**', '**/*.py', '.*/**', '!lib/sub/**', '?.*', '*.{js,txt}']",
            ".k.pem lib/b.pem lib/sub/c.py",
        ),
    ] {
        assert_eq!(left_out(&load_with(package)), expected, "{package}");
    }
}

#[test]
fn a_functions_patterns_come_after_the_projects() {
    let project = PROJECT.replace("app.one", "app.one\n    package: {include: ['!a.pem']}");
    let project = format!("{project}package: {{patterns: ['*']}}");
    let loaded =
        load_path(folder(&[("serverless.yml", &project), ("app.py", ""), ("a.pem", "")]).path());
    assert_eq!(packaged(&loaded), ["644 app.py"]);
}

#[test]
fn an_excluded_folder_takes_its_files_with_it() {
    for (pattern, expected, warnings) in
        [("lib/sub/", "lib/sub/c.py", 0), (".*", ".aws/id .k.pem", 1)]
    {
        let loaded = load_with(&format!("exclude: ['{pattern}']"));
        assert_eq!((left_out(&loaded).as_str(), loaded.diagnostics.len()), (expected, warnings));
    }
}

#[test]
fn a_pattern_that_may_be_a_mistake_is_reported() {
    for (package, expected) in [
        ("exclude: [b.pem]", "does not match `lib/b.pem`, which is shipped; write `**/b.pem`"),
        ("exclude: ['*.pem']", "does not match `lib/b.pem`"),
        ("exclude: [sub/**]", "does not match `lib/sub/c.py`"),
        ("exclude: [A.PEM]", "`a.pem` is shipped: did you mean that?"),
        ("exclude: [libs/**]", "`lib` is shipped"),
        ("exclude: ['a.pem, a.key']", "matches no file to exclude"),
        ("exclude: ['*.@(pem']", "Error package.exclude[0]: the pattern has no closing `)`"),
        ("exclude: ['+(+(+(+(+(+(a))))))']", "levels deep"),
        ("include: [../common/**]", "matches no file to include"),
    ] {
        let found = findings(&load_with(package));
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{package}: {found:?}");
    }
    let usual = "exclude: [node_modules/**, .git/**, '**/*.pyc', .env, lib/**, lib/a.py]";
    assert_eq!(findings(&load_with(usual)), [""; 0]);
}

#[test]
fn a_broken_package_json_is_reported_once_at_its_own_line() {
    let project = PROJECT.replace("python3.12", "nodejs22");
    for (text, place) in [("{\r\n  \"a\": 1,\r\n}", "3:1"), ("// note\n{}", "1:1"), ("[]", "1:1")] {
        let loaded = load_path(
            folder(&[("serverless.yml", &project), ("app.js", ""), ("package.json", text)]).path(),
        );
        let [only] = &loaded.diagnostics[..] else { panic!("{:?}", findings(&loaded)) };
        assert!(
            loaded.has_errors() && only.to_string().contains(&format!("package.json:{place}")),
            "{only}"
        );
    }
}
