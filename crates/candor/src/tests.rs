//! What holds for every command in the tree.

use clap::{Command, CommandFactory, Parser};

use crate::Arguments;

/// Each command that help lists, after the words that call it.
fn commands() -> Vec<(Vec<String>, Command)> {
    let (mut found, mut left) = (Vec::new(), vec![(Vec::new(), Arguments::command())]);
    while let Some((mut path, command)) = left.pop() {
        path.push(command.get_name().to_owned());
        let listed = command.get_subcommands().filter(|child| !child.is_hide_set());
        left.extend(listed.map(|child| (path.clone(), child.clone())));
        found.push((path, command));
    }
    assert!(found.iter().any(|(path, _)| path.join(" ") == "candor trigger nats publish"));
    found
}

/// The words of each call of Candor in a command's examples.
fn examples(command: &Command) -> Vec<Vec<String>> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let text = text.replace("\\\n", "");
    let lines = text.lines().filter_map(|line| line.strip_prefix("  "));
    let calls = lines.flat_map(|line| line.split(" && ")).filter(|it| it.starts_with("candor "));
    calls.map(|call| shlex::split(call.split(" > ").next().unwrap()).unwrap()).collect()
}

#[test]
fn every_command_has_an_example_of_itself_and_every_example_parses() {
    for (path, command) in commands() {
        let examples = examples(&command);
        assert!(examples.iter().any(|words| words.starts_with(&path)), "{path:?} has no example");
        for words in examples {
            if let Err(error) = Arguments::try_parse_from(&words) {
                panic!("{words:?}: {error}");
            }
        }
    }
}

#[test]
fn every_argument_is_described_and_shared_flags_have_one_spelling() {
    let shared = [('o', "output"), ('n', "namespace"), ('A', "all-namespaces"), ('w', "watch")];
    for (path, command) in commands() {
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            let (id, long) = (argument.get_id(), argument.get_long());
            assert!(argument.get_help().is_some(), "{path:?}: {id} has no help");
            assert_ne!(long, Some("dryrun"), "{path:?}: elsewhere it is --dry-run");
            for (short, name) in shared {
                let has_short = argument.get_short() == Some(short);
                assert_eq!(has_short, long == Some(name), "{path:?}: -{short} is --{name}");
            }
            let formats = argument.get_possible_values();
            let offers = |format| formats.iter().any(|it| it.get_name() == format);
            assert_eq!(offers("json"), offers("yaml"), "{path:?}: {id}");
        }
    }
}

#[test]
fn kubelesss_spellings_still_parse() {
    for line in [
        "candor function update a --dryrun",
        "candor function list --out wide",
        "candor function describe a --out json",
        "candor function top --out json",
    ] {
        assert!(Arguments::try_parse_from(line.split(' ')).is_ok(), "{line}");
    }
}
