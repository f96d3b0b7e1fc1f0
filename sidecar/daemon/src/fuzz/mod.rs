//! What must hold for any input to the parsers that face a peer. `make fuzz` searches for inputs that
//! break it, and the test here replays those in `fuzz/seeds`, which include all that ever did.

mod frames;
mod manifests;
mod rings;

/// Panics if a property does not hold, and says whether the parser accepted the input.
pub type Target = fn(&[u8]) -> bool;

/// Each is named as its folder of seeds is.
pub const TARGETS: [(&str, Target); 4] = [
    ("setup", crate::broker::fuzz::conversation),
    // No frame starts with a zero.
    ("ring", |input| match input {
        [0, steps @ ..] => rings::exchange(steps),
        entry => frames::frame(entry),
    }),
    ("payload", manifests::manifest),
    ("bridge", |input| match input {
        [b'/', ..] => crate::bridge::fuzz::request(input),
        _ => crate::bridge::fuzz::peer_call(input),
    }),
];

/// A seed that no longer gets past its parser would leave the fuzzer at the door.
#[test]
fn every_property_holds_for_the_seeds_and_only_the_bad_ones_are_refused() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds");
    for (name, target) in TARGETS {
        for seed in seeds.join(name).read_dir().unwrap().map(Result::unwrap) {
            println!("{}", seed.path().display());
            let is_bad = seed.file_name().to_string_lossy().starts_with("bad-");
            assert_eq!(target(&std::fs::read(seed.path()).unwrap()), !is_bad);
        }
    }
}
