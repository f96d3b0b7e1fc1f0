//! Keeps `include/memlane.h` in step with the sources.

#[test]
fn the_committed_header_is_current() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut current = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap())
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut current);
    let path = root.join("include/memlane.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    assert!(
        std::fs::read(path).unwrap() == current,
        "run `make generate`"
    );
}
