//! The Rust rows of `memlane bench ipc`: 64-byte calls through memlane and iceoryx2, shmipc, and
//! the engine's bare copy. The driver in `bench/memlane_bench/ipc` starts this program and commands it.

mod bare_copy;
mod iceoryx;
mod lane;
mod request;
mod shmipc;
mod stamp;
mod worker;

use std::path::Path;
use std::process::ExitCode;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("memlane-bench-ipc: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result<()> {
    match *arguments {
        ["server", "memlane", _, "64"] => lane::serve(),
        ["client", "memlane", _, "64"] => worker::obey(lane::Caller::connect()?),
        ["server", "iceoryx2", directory, "64"] => iceoryx::serve(Path::new(directory)),
        ["client", "iceoryx2", directory, "64"] => {
            worker::obey(iceoryx::Caller::connect(Path::new(directory))?)
        }
        ["server", "shmipc", directory, size] => shmipc::serve(Path::new(directory), size.parse()?),
        ["client", "shmipc", directory, size] => worker::obey(shmipc::Caller::connect(
            Path::new(directory),
            size.parse()?,
        )?),
        ["copy", size] => worker::obey(bare_copy::BareCopy::new(size.parse()?)?),
        _ => Err("this program is a part of `memlane bench ipc`; run that".into()),
    }
}
