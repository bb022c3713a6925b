//! Results as tables for people, and as JSON or YAML for programs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

use crate::failure::Failure;
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn print(self, value: &impl Serialize) -> Result<(), Failure> {
        output::data(self.text(value)?)
    }

    pub(crate) fn text(self, value: &impl Serialize) -> Result<String, Failure> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(value)
                .map(|text| text + "\n")
                .map_err(|error| error.to_string()),
            Self::Yaml => serde_saphyr::to_string(value).map_err(|error| error.to_string()),
        };
        text.map_err(|error| Failure::unable(format!("cannot write the result: {error}")))
    }
}

/// Aligns rows, one a line, whatever their cells hold.
pub(crate) fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let flatten = |cell: &String| cell.split_whitespace().collect::<Vec<_>>().join(" ");
    let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.iter().map(flatten).collect()).collect();
    let mut widths = Vec::new();
    for row in &rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let pad = |(cell, width): (&String, &usize)| {
            cell.clone() + &" ".repeat(width + 3 - cell.chars().count())
        };
        row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Prints a table under `headings`, or says on stderr that there are no `things`.
pub(crate) fn print_table(
    headings: &[&str],
    rows: Vec<Vec<String>>,
    things: &str,
) -> Result<(), Failure> {
    if rows.is_empty() {
        output::progress(format!("no {things}"));
        return Ok(());
    }
    let headings = headings.iter().map(ToString::to_string).collect();
    output::result(table(std::iter::once(headings).chain(rows)))
}

/// How long ago an object was made, in its largest unit.
pub(crate) fn age(metadata: &ObjectMeta) -> String {
    let Some(made) = &metadata.creation_timestamp else { return String::new() };
    match k8s_openapi::jiff::Timestamp::now().duration_since(made.0).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::table;

    #[test]
    fn a_row_stays_on_its_line() {
        let rows = [vec!["é".into(), "b\nc".into()], vec!["long".into(), String::new()]];
        assert_eq!(table(rows), "é      b c\nlong");
    }
}
