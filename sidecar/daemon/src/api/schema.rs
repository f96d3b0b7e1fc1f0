//! Keeps the committed JSON Schema in step with the types.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::{
    Failure, IdentityAnswer, IdentityQuestion, PolicyList, RefusedPolicy, RemoteServices, Status,
};
use crate::policy::{RefusedTuning, Tuning};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/admin.schema.json");

/// Says the same in the plainer forms that code generators understand.
fn simplify(schema: &mut Schema) {
    // An enum with documented variants comes as one alternative for each.
    let alternatives = schema.get("oneOf").and_then(Value::as_array);
    let names =
        alternatives.and_then(|all| all.iter().map(|one| one.get("const").cloned()).collect());
    if let Some(names) = names {
        schema.remove("oneOf");
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), Value::Array(names));
    }
    // An optional value is described as one that may be absent, which null also means.
    if let Some([object, null]) = schema
        .get("anyOf")
        .and_then(Value::as_array)
        .map(Vec::as_slice)
        && *null == json!({"type": "null"})
        && let Some(reference) = object.get("$ref").cloned()
    {
        schema.remove("anyOf");
        schema.insert("$ref".into(), reference);
    }
    if let Some([kind, null]) = schema
        .get("type")
        .and_then(Value::as_array)
        .map(Vec::as_slice)
        && null == "null"
    {
        schema.insert("type".into(), kind.clone());
    }
    schema.remove("default");
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

fn generate() -> String {
    let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(simplify));
    let mut generator = settings.into_generator();
    generator.subschema_for::<Status>();
    generator.subschema_for::<PolicyList>();
    generator.subschema_for::<IdentityQuestion>();
    generator.subschema_for::<IdentityAnswer>();
    generator.subschema_for::<RemoteServices>();
    generator.subschema_for::<RefusedPolicy>();
    generator.subschema_for::<Tuning>();
    generator.subschema_for::<RefusedTuning>();
    generator.subschema_for::<Failure>();
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "description": "Version 1 of the sidecar's admin API. A null means the same as an absent key.",
        "$defs": generator.take_definitions(true),
    });
    format!("{schema:#}\n")
}

#[test]
fn the_committed_schema_is_current() {
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(PATH, generate()).unwrap();
    }
    // Compared as values, because another crate's features can change the order of keys.
    let [committed, current] = [std::fs::read_to_string(PATH).unwrap(), generate()]
        .map(|text| serde_json::from_str::<Value>(&text).unwrap());
    assert!(
        committed == current,
        "run `UPDATE_SCHEMA=1 cargo test -p memlane-sidecar schema && go generate ./operator/...`"
    );
}
