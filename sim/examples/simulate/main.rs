//! The simulator's command line, which `make sim` runs.

#[cfg(madsim)]
mod command;
#[cfg(madsim)]
mod tally;

#[cfg(madsim)]
use command::main as run;

#[cfg(madsim)]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(not(madsim))]
fn run() -> std::process::ExitCode {
    eprintln!("the simulator needs --cfg madsim: run `make sim`");
    std::process::ExitCode::from(2)
}

fn main() -> std::process::ExitCode {
    run()
}
