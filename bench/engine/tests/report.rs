//! What the benchmark reports, whatever its figures are.

use std::process::{Command, Output};

use serde_json::{Value, json};

fn bench(args: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_memlane-bench-engine"))
        .env_clear()
        .args(args.split(' '))
        .output()
        .unwrap()
}

#[test]
fn the_models_rows_cover_each_axis_and_are_never_labelled_dsa() {
    let output = bench(
        "--tables copies,descriptors --sizes 1Mi --batch 1,2 --threads 1 --millis 1 \
         --model devices=2 -o json",
    );
    assert!(output.status.success(), "{output:?}");
    let results: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = |table: &str, engine: &str| -> Vec<&Value> {
        results[table]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["engine"] == engine)
            .collect()
    };
    assert_eq!(rows("copies", "cpu").len(), 2 * 2, "batch x injection");
    assert_eq!(
        rows("copies", "dsa-model").len(),
        2 * 2 * 2 * 3,
        "and devices x waiting"
    );
    assert!(
        rows("copies", "dsa-model")
            .iter()
            .any(|row| row["fallback"] == json!(null))
    );
    assert!(!rows("descriptors", "dsa-model").is_empty());
    if !std::path::Path::new("/dev/dsa").exists() {
        assert!(rows("copies", "dsa").is_empty() && rows("descriptors", "dsa").is_empty());
        assert!(
            results["notes"][0]
                .as_str()
                .unwrap()
                .starts_with("No dsa rows: ")
        );
    }
}

#[test]
fn a_bad_value_is_refused_with_the_choices() {
    for (args, hint) in [
        ("--sizes 1TB", "120Mi"),
        ("--wait poll", "hybrid"),
        ("--model cores=2", "devices"),
    ] {
        let output = bench(args);
        assert_eq!(output.status.code(), Some(2));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(hint),
            "{output:?}"
        );
    }
}
