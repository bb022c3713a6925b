//! The commands of a page, with the output that it shows for them.

use std::fs;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

pub(crate) fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

#[derive(Debug, Default)]
pub(crate) struct Step {
    /// Empty if `shown` is more of what `candor run` prints.
    pub(crate) command: String,
    pub(crate) shown: Vec<String>,
}

/// Every step of the page: those that need no cluster, and those from the first that does.
pub(crate) fn steps(page: &str) -> (Vec<Step>, Vec<Step>) {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let (mut steps, mut block) = (Vec::new(), None);
    for event in Parser::new(&text) {
        match (event, &mut block) {
            (Event::Start(Tag::CodeBlock(kind)), _) => block = Some((kind, String::new())),
            (Event::Text(text), Some((_, code))) => code.push_str(&text),
            (Event::End(TagEnd::CodeBlock), Some((kind, code))) => {
                match kind {
                    CodeBlockKind::Fenced(name) if &**name == "sh" => {
                        steps.extend(code.lines().map(step));
                    }
                    CodeBlockKind::Fenced(name) if &**name == "console" => {
                        steps.extend(transcript(code));
                    }
                    _ => panic!("{page} has a block that is neither sh nor console:\n{code}"),
                }
                block = None;
            }
            _ => {}
        }
    }
    let needs_cluster = |step: &Step| {
        ["candor install", "candor deploy"].iter().any(|start| step.command.starts_with(start))
    };
    let on_cluster = steps.split_off(steps.iter().position(needs_cluster).unwrap());
    (steps, on_cluster)
}

fn step(line: &str) -> Step {
    let command = line.split_once("  #").map_or(line, |(command, _comment)| command);
    Step { command: command.trim().into(), shown: Vec::new() }
}

fn transcript(code: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for line in code.lines().filter(|line| !line.is_empty()) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push(step(command)),
            (None, Some(last)) => last.shown.push(line.into()),
            (None, None) => steps.push(Step { shown: vec![line.into()], ..Step::default() }),
        }
    }
    steps
}

/// Whether the output has the shown lines, in their order. Spacing does not count.
pub(crate) fn has_lines(output: &str, shown: &[String]) -> bool {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut printed = output.lines().map(squeezed);
    shown.iter().all(|pattern| printed.any(|line| matches(&line, &squeezed(pattern))))
}

/// `...` in the pattern stands for any text.
fn matches(line: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else { return line == pattern };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).filter_map(|at| line.get(at..)).any(|end| matches(end, rest))
    })
}
