//! The Rust rows of `memlane bench ipc`: calls through memlane, iceoryx2 and shmipc, and bare
//! copies. The driver in `bench/memlane_bench/ipc` starts this program and commands it.
//! `memlane bench telemetry` and `memlane bench clients` use it too.

mod bare_copy;
mod crowd;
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
        ["server", "memlane", _, "64"] => lane::serve(stamp::digest),
        ["client", "memlane", _, "64"] => worker::obey(lane::SmallCaller::connect()?),
        ["server", "memlane", _, _] => lane::serve(request::digest),
        ["client", "memlane", _, size] => worker::obey(lane::ArrayCaller::connect(size.parse()?)?),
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
        ["crowd", "server"] => crowd::serve(),
        ["crowd", "client", size] => crowd::call(size.parse()?),
        _ => Err("this program is a part of `memlane bench`; run that".into()),
    }
}
