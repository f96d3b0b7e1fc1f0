//! Reads a policy from YAML or JSON: a bare spec, or a document that has one under `spec`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::str::FromStr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_norway::Value;

use super::Policy;
use super::scalar::{from_text, suggestion};

const GROUP: &str = "memlane.io/";
const API_VERSION: &str = "memlane.io/v1alpha1";
const KIND: &str = "OffloadPolicy";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: Option<IgnoredAny>,
    #[serde(rename = "kind")]
    _kind: Option<IgnoredAny>,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
    spec: Option<Policy>,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

/// Read before the rest, so that another resource is refused for what it is and not for its keys.
#[derive(Deserialize)]
struct Head {
    #[serde(rename = "apiVersion")]
    _api_version: Option<Ours<false>>,
    #[serde(rename = "kind")]
    _kind: Option<Ours<true>>,
}

/// A policy's own `kind`, or else its `apiVersion`.
struct Ours<const IS_KIND: bool>;

impl<const IS_KIND: bool> FromStr for Ours<IS_KIND> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match if IS_KIND { KIND } else { API_VERSION } {
            wanted if wanted == text => Ok(Self),
            wanted => Err(format!("it is {text:?}, and a policy's is {wanted}")),
        }
    }
}

impl<'de, const IS_KIND: bool> Deserialize<'de> for Ours<IS_KIND> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        from_text(input)
    }
}

/// The error names the key, its line and what would be accepted.
pub fn parse(bytes: &[u8]) -> Result<Policy, String> {
    // Text copied from a web page has spaces that YAML takes for letters.
    let text = decode(bytes)?.replace('\u{a0}', " ");
    let Some((index, outline)) = only_policy(&text)? else {
        return Ok(Policy::default());
    };
    // Read it again from the text, because a `Value` has lost the line numbers.
    let source = || document(&text, index);
    if !["spec", "apiVersion", "kind"]
        .iter()
        .any(|key| outline.get(key).is_some())
    {
        return Policy::deserialize(source()).map_err(explain);
    }
    Head::deserialize(source()).map_err(explain)?;
    let document = Document::deserialize(source()).map_err(explain)?;
    Ok(document.spec.unwrap_or_default())
}

fn document(text: &str, index: usize) -> serde_norway::Deserializer<'_> {
    serde_norway::Deserializer::from_str(text)
        .nth(index)
        .expect("the same text has the same documents")
}

/// The policy may stand among empty documents and other resources. Without one, this gives the
/// first of those resources, which is then refused.
fn only_policy(text: &str) -> Result<Option<(usize, Value)>, String> {
    let (mut policy, mut other) = (None, None);
    for (index, source) in serde_norway::Deserializer::from_str(text).enumerate() {
        let outline = Value::deserialize(source).map_err(|error| explain_syntax(&error, text))?;
        // By the group, so that a mistyped kind of ours is refused and not passed over.
        let version = outline.get("apiVersion").and_then(Value::as_str);
        if version.is_some_and(|version| !version.starts_with(GROUP)) {
            other.get_or_insert((index, outline));
        } else if !outline.is_null() && policy.replace((index, outline)).is_some() {
            // The parser tells a place only in an error.
            let misread = <()>::deserialize(document(text, index));
            let line = misread.err().map_or(1, |error| line_of(&error));
            return Err(format!("a second policy starts at line {line}; give one"));
        }
    }
    Ok(policy.or(other))
}

fn line_of(error: &serde_norway::Error) -> usize {
    error.location().map_or(1, |place| place.line())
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
    let (line, message) = (line_of(error), error.to_string());
    if let Some((_, rest)) = message.split_once("duplicate entry with key ")
        && let Some(key) = rest.split('"').nth(1)
    {
        let line = line_of_repeat(text, key, line).unwrap_or(line);
        return format!("the key {key:?} is repeated at line {line}; keep one");
    }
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
    format!("not valid YAML or JSON: {message}{hint}")
}

/// The parser gives only the line at which the map starts.
fn line_of_repeat(text: &str, key: &str, map_line: usize) -> Option<usize> {
    let mut indents = HashSet::new();
    let mut lines = (1..).zip(text.lines()).skip(map_line - 1);
    let repeat = lines.find(|(_, line)| {
        let name = line.split(':').next().unwrap_or_default();
        name.trim_matches([' ', '\t', '-', '"', '\'']) == key && !indents.insert(name.find(key))
    });
    repeat.map(|(number, _)| number)
}

/// Adds the nearest key to serde's "unknown field `x`, expected one of `a`, `b`".
fn explain(error: serde_norway::Error) -> String {
    let message = error.to_string();
    let Some((_, names)) = message.split_once("unknown field ") else {
        return message;
    };
    let mut names = names.split('`').skip(1).step_by(2);
    let unknown = names.next().unwrap_or_default();
    let hint = match unknown.split_once('.') {
        Some((outer, inner)) => format!("; nest it, as `{outer}: {{{inner}: ...}}`"),
        None => suggestion(unknown, names),
    };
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
            "apiVersion: v1\nkind: Service\n---\ndelivery: isolated",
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
            ("mode: sync\nmode: async", ["repeated", "mode", "line 2"]),
            (
                "mode: sync\n---\nmode: async",
                ["a second policy", "line 3", "give one"],
            ),
            (
                "kind: Deployment\nspec: {replicas: 1}",
                ["Deployment", KIND, "line 1"],
            ),
            (
                "apiVersion: memlane.io/v2\nspec: {}",
                ["memlane.io/v2", API_VERSION, "line 1"],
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
