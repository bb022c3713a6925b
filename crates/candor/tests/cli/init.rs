use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs `candor init` in `home`, and returns its exit code and stderr.
#[cfg(test)]
fn init(home: &Path, language: &str, folder: &str) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_candor"))
        .args(["init", language, "--", folder])
        .current_dir(home)
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"");
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[cfg(test)]
fn listing(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn writes_a_project_in_each_language() {
    for (language, files) in [
        ("python", ["handler.py", "requirements.txt", "serverless.yml"]),
        ("node", ["handler.js", "package.json", "serverless.yml"]),
    ] {
        let home = tempfile::tempdir().unwrap();
        assert_eq!(init(home.path(), language, "new/greeter").0, Some(0));
        let project = home.path().join("new/greeter");
        assert_eq!(listing(&project), files);
        let manifest = fs::read_to_string(project.join("serverless.yml")).unwrap();
        assert!(manifest.starts_with("service: \"greeter\"\n"), "{manifest}");
        assert!(manifest.contains(&format!("runtime: {language}")), "{manifest}");
    }
}

#[test]
fn a_model_project_is_valid_and_ships_its_folder() {
    let home = tempfile::tempdir().unwrap();
    let (code, advice) = init(home.path(), "model", "Scores");
    assert_eq!(code, Some(0));
    assert!(advice.contains("/seldon/default/scores/api/v1.0/predictions"), "{advice}");
    let mut check = Command::new(env!("CARGO_BIN_EXE_candor"));
    let checked = check.args(["check", "Scores", "-oyaml"]).current_dir(&home).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&checked.stderr), "");
    assert!(String::from_utf8_lossy(&checked.stdout).contains("configmap://scores-files-"));
}

#[test]
fn says_what_to_do_next() {
    let home = tempfile::tempdir().unwrap();
    insta::assert_snapshot!(init(home.path(), "python", "f").1, @r"
    Wrote serverless.yml, handler.py, requirements.txt in f

    Serve the function:
      candor run f
    Then call it from another terminal:
      curl http://127.0.0.1:8080/functions/hello
    ");
}

#[test]
fn the_next_command_can_be_pasted() {
    let home = tempfile::tempdir().unwrap();
    for (folder, argument) in [("a b", "'a b'"), ("it's $x", r"'it'\''s $x'"), ("-f", "./-f")] {
        let (_, stderr) = init(home.path(), "node", folder);
        assert!(stderr.contains(&format!("  candor run {argument}\n")), "{stderr}");
    }
}

#[test]
fn any_folder_gives_a_valid_service_name() {
    let longest = "a".repeat(62);
    for (folder, service) in [
        (".", "home"),
        ("shop/", "shop"),
        ("My Orders_API (v2)", "my-orders-api-v2"),
        ("2024", "service-2024"),
        ("注文", "service"),
        ("a\": ${env:B}", "a-env-b"),
        (&format!("{longest} tail"), &longest),
    ] {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().join("home");
        fs::create_dir(&home).unwrap();
        assert_eq!(init(&home, "python", folder).0, Some(0), "{folder}");
        let manifest = fs::read_to_string(home.join(folder).join("serverless.yml")).unwrap();
        assert_eq!(manifest.lines().next().unwrap(), format!("service: \"{service}\""));
    }
}

#[test]
fn writes_nothing_when_a_file_is_in_the_way() {
    let home = tempfile::tempdir().unwrap();
    let project = home.path().join("f");
    fs::create_dir(&project).unwrap();
    fs::write(project.join("requirements.txt"), "mine").unwrap();
    std::os::unix::fs::symlink("missing", project.join("handler.py")).unwrap();

    let (code, stderr) = init(home.path(), "python", "f");
    assert_eq!(code, Some(2));
    insta::assert_snapshot!(stderr, @"error: f already has handler.py, requirements.txt, so nothing was written. Choose another folder");
    assert_eq!(listing(&project), ["handler.py", "requirements.txt"]);
    assert_eq!(fs::read_to_string(project.join("requirements.txt")).unwrap(), "mine");
}

#[test]
fn a_file_is_not_a_folder() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("f"), "mine").unwrap();
    let (code, stderr) = init(home.path(), "node", "f");
    assert_eq!(code, Some(2));
    assert!(stderr.starts_with("error: cannot create f: File exists"), "{stderr}");
}
