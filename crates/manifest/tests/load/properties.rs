use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{load_text, values};

const SAMPLES: &[&str] = &[
    include_str!("cases/containers-as-map.yaml"),
    include_str!("cases/exported-config.yaml"),
    include_str!("cases/plugin-objects.yaml"),
    include_str!("cases/trigger-edit.yaml"),
    "service: s\nprovider:\n  name: kubeless\n  runtime: ${opt:r, 'python3'}\n  environment: &e\n    A: ${self:custom.a}\n\
     custom: {a: é}\npackage:\n  exclude: ['*.md']\nfunctions:\n  f:\n    handler: app.f\n    labels: {<<: {a: b}}\n\
     \x20   environment: *e\n    events:\n      - http: {path: a}\n      - schedule: '1-5/2 * * * *'\n",
];
const SLIPS: &[&str] = &[
    "", " ", "\t", "\n", "\r", ":", ": ", "- ", "'", "\"", "[", "}", "#", "&a ", "*a", "!", "|",
    "${", "\n---\n", "é", "😀", "\u{feff}", "\u{1b}", "~", "0",
];

fn json_value() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof![
            "\\PC{0,12}",
            "[ -~\n\t]{0,12}",
            select(&["no", "1.10", "0644", "~", "<<", ""][..]).prop_map(String::from)
        ]
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::btree_map(text(), inner, 0..5).prop_map(Value::from_iter),
        ]
    })
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    for (key, child) in value.as_object().into_iter().flatten() {
        pointers(child, format!("{at}/{}", key.replace('/', "~1")), found);
    }
    for (index, child) in value.as_array().into_iter().flatten().enumerate() {
        pointers(child, format!("{at}/{index}"), found);
    }
    found.push(at);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn other_kinds_pass_through_untouched(spec in json_value(), is_pretty: bool) {
        let object = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": spec});
        let text = if is_pretty { format!("{object:#}") } else { object.to_string() };
        prop_assert_eq!(values(&load_text(text)), [object]);
    }

    #[test]
    fn how_a_file_was_saved_changes_nothing(
        sample in select(&SAMPLES[1..4]),
        newline in select(&["\n", "\r\n"][..]),
        start in select(&["", "---\n", "# é\n---\n---\n"][..]),
        encoding in 0..4,
    ) {
        let text = format!("\u{feff}{start}{sample}").replace('\n', newline);
        let bytes = match encoding {
            0 => text.trim_start_matches('\u{feff}').into(),
            1 => text.into_bytes(),
            2 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        prop_assert_eq!(values(&load_text(bytes)), values(&load_text(sample)));
    }

    #[test]
    fn a_damaged_file_gives_objects_or_printable_errors(
        sample in select(SAMPLES),
        slips in prop::collection::vec((any::<Index>(), 0..4_usize, select(SLIPS)), 1..4),
    ) {
        let mut text: Vec<char> = sample.chars().collect();
        for (at, length, slip) in slips {
            let at = at.index(text.len());
            text.splice(at..(at + length).min(text.len()), slip.chars());
        }
        let loaded = load_text(String::from_iter(&text));
        prop_assert!(loaded.has_errors() || !loaded.documents.is_empty());
        for diagnostic in &loaded.diagnostics {
            prop_assert!(diagnostic.problem.hint.is_some());
            let is_printable = !diagnostic.to_string().contains(|c: char| c.is_control() && c != '\n');
            prop_assert!(is_printable);
        }
    }

    #[test]
    fn any_field_with_any_value_is_refused_or_loads_to_a_fixed_point(object: Index, field: Index, value in json_value()) {
        let mut object = object.get(&values(&load_text(SAMPLES[2]))).clone();
        let mut fields = Vec::new();
        pointers(&object, String::new(), &mut fields);
        *object.pointer_mut(field.get::<String>(&fields)).unwrap() = value;
        let loaded = load_text(object.to_string());
        if !loaded.has_errors() {
            let again = load_text(json!(values(&loaded)).to_string());
            prop_assert_eq!(values(&again), values(&loaded));
            prop_assert_eq!(&again.documents[0].served, &loaded.documents[0].served);
        }
    }
}
