//! Reads a policy from YAML or JSON: a bare spec, or a document that has one under `spec`.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_norway::Value;

use super::Policy;
use super::scalar::suggestion;

const API_VERSION: &str = "memlane.io/v1alpha1";
const KIND: &str = "OffloadPolicy";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Document {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
    spec: Option<Policy>,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

/// The error names the key, its line and what would be accepted.
pub fn parse(bytes: &[u8]) -> Result<Policy, String> {
    // Text copied from a web page has spaces that YAML takes for letters.
    let text = decode(bytes)?.replace('\u{a0}', " ");
    let documents = || serde_norway::Deserializer::from_str(&text);

    // A stray `---` makes an empty document, so look for the one that has content.
    let mut found = None;
    for (index, document) in documents().enumerate() {
        let outline =
            Value::deserialize(document).map_err(|error| explain_syntax(&error, &text))?;
        if !outline.is_null() && found.replace((index, outline)).is_some() {
            return Err("there are several YAML documents here; give one policy".to_owned());
        }
    }
    let Some((index, outline)) = found else {
        return Ok(Policy::default());
    };
    if let Some(kind) = outline
        .get("kind")
        .and_then(Value::as_str)
        .filter(|kind| *kind != KIND)
    {
        return Err(format!("the kind is {kind:?}, and a policy's is {KIND}"));
    }

    // Read it again from the text, because a `Value` has lost the line numbers.
    let source = documents()
        .nth(index)
        .expect("the same text has the same documents");
    if !["spec", "apiVersion", "kind"]
        .iter()
        .any(|key| outline.get(key).is_some())
    {
        return Policy::deserialize(source).map_err(explain);
    }
    let document = Document::deserialize(source).map_err(explain)?;
    match document.api_version {
        Some(version) if version != API_VERSION => {
            let kind = document.kind.as_deref().unwrap_or("policy");
            Err(format!(
                "this {kind} has apiVersion {version}; the sidecar reads {API_VERSION}"
            ))
        }
        _ => Ok(document.spec.unwrap_or_default()),
    }
}

/// UTF-8 with or without a byte order mark, or the UTF-16 that PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units)
            .map(Cow::Owned)
            .map_err(|error| error.to_string())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // Keys and values are ASCII, so another encoding can only show in comments.
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Ok(String::from_utf8_lossy(rest)),
    }
}

/// The parser's own words seldom name the usual causes.
fn explain_syntax(error: &serde_norway::Error, text: &str) -> String {
    let line = error.location().map_or(1, |place| place.line());
    let starts = |line: &str, prefix| line.trim_start_matches(' ').starts_with(prefix);
    let hint = if text.lines().any(|line| starts(line, "```")) {
        "; remove the ``` lines"
    } else if text.lines().any(|line| starts(line, "//")) {
        "; comments start with #, not //"
    } else if text
        .lines()
        .nth(line - 1)
        .is_some_and(|line| starts(line, "\t"))
    {
        "; indent with spaces, not tabs"
    } else {
        ""
    };
    format!("not valid YAML or JSON: {error}{hint}")
}

/// Adds the nearest key to serde's "unknown field `x`, expected one of `a`, `b`".
fn explain(error: serde_norway::Error) -> String {
    let message = error.to_string();
    let Some((_, names)) = message.split_once("unknown field ") else {
        return message;
    };
    let mut names = names.split('`').skip(1).step_by(2);
    let hint = suggestion(names.next().unwrap_or_default(), names);
    // The parser leaves out the place when it is the very first character.
    let place = if message.contains(" at line ") {
        ""
    } else {
        " at line 1"
    };
    format!(
        "{}{place}{hint}",
        message.replacen("unknown field", "unknown key", 1)
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::super::scalar::{Auto, Fraction, SpinBudget};
    use super::super::spec::{AutotuneMode, CacheInjection, DeliveryChoice};
    use super::*;

    fn read(text: &str) -> Policy {
        parse(text.as_bytes()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
    }

    #[test]
    fn every_field_is_read_and_written_back() {
        let policy = parse(include_bytes!("../../tests/policy.yaml")).unwrap();
        let written = serde_json::to_value(&policy).unwrap();
        let expected = json!({
            "selector": {"matchLabels": {"app": "detector"}},
            "mode": "pipelined", "pipelineDepth": 8, "engine": "cpu", "copyThreads": 2,
            "offloadThreshold": 262_144, "cacheInjection": "never",
            "polling": {"strategy": "hybrid", "spinBudget": "50us", "deferFraction": 0.9},
            "delivery": "isolated", "memory": {"quota": 1_610_612_736, "placement": "receiver"},
            "remote": "never", "allow": [{"namespace": "ingest", "serviceAccount": "loader"}],
            "autotune": {"mode": "off", "objective": "throughput"},
        });
        assert_eq!(written, expected);
        assert_eq!(read(&written.to_string()), policy);
    }

    #[test]
    fn a_spec_is_found_however_it_is_wrapped_or_saved() {
        let isolated = Policy {
            delivery: DeliveryChoice::Isolated,
            ..Policy::default()
        };
        for text in [
            "delivery: isolated",
            "{\n\t\"delivery\": \"isolated\"\n}",
            "spec: {delivery: Isolated}",
            "delivery:\u{a0}isolated",
            "\u{feff}# why\r\nspec:\r\n  delivery: isolated  # because\r\n  memory:\r\n",
            "---\napiVersion: memlane.io/v1alpha1\nkind: OffloadPolicy\nmetadata: {name: a}\n\
             spec: {delivery: isolated}\nstatus: {}\n---\n",
        ] {
            assert_eq!(read(text), isolated, "{text:?}");
        }
        let utf16 = "\u{feff}delivery: isolated"
            .encode_utf16()
            .flat_map(u16::to_le_bytes);
        assert_eq!(parse(&utf16.collect::<Vec<_>>()), Ok(isolated));
    }

    #[test]
    fn nothing_means_the_defaults() {
        for text in [
            "",
            "# later\n",
            "{}",
            "null",
            "spec:",
            r#"{"mode": null, "allow": null}"#,
        ] {
            assert_eq!(read(text), Policy::default(), "{text:?}");
        }
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        assert_eq!(
            read("cacheInjection: off").cache_injection,
            CacheInjection::Never
        );
        assert_eq!(
            read("cacheInjection: true").cache_injection,
            CacheInjection::Always
        );
        assert_eq!(
            read(r#"{"autotune": {"mode": false}}"#).autotune.mode,
            AutotuneMode::Off
        );
        assert_eq!(read("copyThreads: '2'"), read("copyThreads: 2.0"));
        let polling = read("polling: {spinBudget: 50 µs, deferFraction: 75%}").polling;
        assert_eq!(
            polling.spin_budget,
            Auto(Some(SpinBudget(Duration::from_micros(50))))
        );
        assert_eq!(polling.defer_fraction, Auto(Some(Fraction(0.75))));
    }

    #[test]
    fn a_mistake_is_refused_with_its_place_and_remedy() {
        for (text, wanted) in [
            (
                "delivry: shared",
                ["unknown key `delivry`", "line 1", "mean `delivery`"],
            ),
            (
                "mode: sync\ncopy_threads: 2",
                ["`copy_threads`", "line 2", "mean `copyThreads`"],
            ),
            (
                "spec:\n  memory:\n    qouta: 1Gi",
                ["spec.memory", "line 3", "mean `quota`"],
            ),
            (
                "\nmode: pipeline",
                ["auto, sync, async", "line 2", "mean `pipelined`"],
            ),
            (
                "\ncopyThreads: 0",
                ["copyThreads", "line 2", "from 1 to 64"],
            ),
            (
                "memory:\n  quota: 2",
                ["memory.quota", "line 2", "2Mi or more"],
            ),
            ("\nmemory: 2Gi", ["memory", "line 2", "{quota: 2Gi}"]),
            (
                "polling:\n  spinBudget: 50",
                ["spinBudget", "line 2", "with a unit"],
            ),
            (
                "allow:\n- namespace: a\n  serviceAccount:",
                ["allow[0]", "line 3", "valid name"],
            ),
            (
                "memory:\n\tquota: 1Gi",
                ["not valid YAML", "line 2", "not tabs"],
            ),
            (
                "```yaml\nmode: sync\n```",
                ["not valid YAML", "remove", "```"],
            ),
            (
                "{\n// why\n\"mode\": \"sync\",\n\"remote\": \"never\"}",
                ["not valid YAML", "line 3", "not //"],
            ),
            ("mode: sync\nmode: async", ["duplicate", "mode", ""]),
            (
                "mode: sync\n---\nmode: async",
                ["several", "one policy", ""],
            ),
            (
                "kind: Deployment\nspec: {replicas: 1}",
                ["Deployment", KIND, ""],
            ),
            (
                "apiVersion: memlane.io/v2\nspec: {}",
                ["memlane.io/v2", API_VERSION, ""],
            ),
        ] {
            let error = parse(text.as_bytes()).unwrap_err();
            assert!(
                wanted.iter().all(|part| error.contains(part)),
                "{text:?}: {error}"
            );
        }
    }
}
