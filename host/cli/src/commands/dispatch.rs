//! The list of subcommands, and the code that starts each.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;
use weir_connectors::Connectors;
use weir_core::THREAD_KEEP_ALIVE;
use weir_manifest::Registry;

use super::{
    author, check, checkpoint, operate,
    run::{self, RunCommand},
    serve, state,
};
use crate::{
    args::{LogArgs, RunArgs, StepArgs},
    exit::Exit,
    output::{Console, LogFormat, print},
};

const EXIT_CODES: &str = "Exit codes:
  0  ended cleanly
  1  a step, a build or a test failed, or a step aborted
  2  bad usage or manifest; nothing was consumed";

/// Runs message streams through sandboxed WebAssembly transformations.
#[derive(Parser)]
#[command(name = "weir", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run steps until they end
    Run {
        #[command(flatten)]
        args: RunArgs,
        /// Build a child again when its source is saved, and swap it in
        #[arg(long)]
        watch: bool,
    },
    /// Run steps on their dead letters, and remove those that now succeed (in a topic, commit past them)
    Redrive {
        #[command(flatten)]
        args: RunArgs,
        /// Let an old record replace a newer one in a sink that has no `version`
        #[arg(long)]
        overwrite: bool,
    },
    /// Check steps without reading a message, and print their fields and delivery guarantee
    Check {
        #[command(flatten)]
        steps: StepArgs,
    },
    /// Show or reset steps' saved positions in files, tables, buckets and indices
    #[command(subcommand)]
    Checkpoint(checkpoint::Command),
    /// Show, export, import or reset a step's keyed state
    #[command(subcommand)]
    State(state::Command),
    #[command(flatten)]
    Author(author::Command),
    /// Run tenants' steps, with the admin API
    Serve {
        /// The host manifest
        #[arg(value_name = "HOST.toml")]
        manifest: PathBuf,
        #[command(flatten)]
        logging: LogArgs,
    },
    #[command(flatten)]
    Operate(operate::Command),
    /// Print the JSON Schema of a step manifest
    Schema {
        /// Print the schema of a host manifest instead
        #[arg(long)]
        host: bool,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// The process that `serve` starts for a tenant. The name is only for `ps` to show.
    #[command(hide = true)]
    Tenant { name: String },
    /// The process that a tenant starts to compile a component.
    #[command(hide = true)]
    Compile,
}

/// Parses the arguments, and runs the command.
pub fn dispatch() -> Exit {
    match Cli::parse().command {
        Command::Run { args, watch } => run_steps(
            &args,
            if watch {
                RunCommand::Watch
            } else {
                RunCommand::Run
            },
        ),
        Command::Redrive { args, overwrite } => run_steps(&args, RunCommand::Redrive { overwrite }),
        Command::Author(command) => execute(LogFormat::Plain, async |it| command.run(it).await),
        Command::Check { steps } => {
            execute(LogFormat::Plain, async |it| check::check(&steps, it).await)
        }
        Command::Checkpoint(command) => execute(LogFormat::Plain, async |it| command.run(it).await),
        Command::State(command) => execute(LogFormat::Plain, async |it| command.run(it).await),
        Command::Serve { manifest, logging } => execute(logging.log_format, async |it| {
            serve::serve(&manifest, it).await
        }),
        Command::Operate(command) => execute(LogFormat::Plain, async |_| command.run().await),
        Command::Schema { host } => {
            let schema = if host {
                weir_manifest::host_schema()
            } else {
                Connectors::schema()
            };
            print(format!("{:#}\n", schema.as_value()))
        }
        Command::Tenant { .. } => finish_helper(weir_server::run_tenant()),
        Command::Compile => finish_helper(weir_server::run_compiler()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
            print(script)
        }
    }
}

fn run_steps(args: &RunArgs, command: RunCommand) -> Exit {
    // The children have threads of their own. More threads for the rest only wake each other.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(cores.div_ceil(2));
    execute_on(runtime, args.logging.log_format, async |it| {
        run::run(args, command, it).await
    })
}

fn execute(format: LogFormat, command: impl AsyncFnOnce(&Console) -> anyhow::Result<Exit>) -> Exit {
    execute_on(Builder::new_multi_thread(), format, command)
}

/// Runs a command with a console and an async runtime, and reports its error.
fn execute_on(
    mut runtime: Builder,
    format: LogFormat,
    command: impl AsyncFnOnce(&Console) -> anyhow::Result<Exit>,
) -> Exit {
    let console = Console::start(format);
    let run = || {
        runtime.thread_keep_alive(THREAD_KEEP_ALIVE);
        let runtime = runtime.enable_all().build()?;
        let exit = runtime.block_on(command(&console));
        // Do not wait for the threads, because a write to a full pipe may never return.
        runtime.shutdown_background();
        exit
    };
    console.finish(run())
}

fn finish_helper(result: anyhow::Result<()>) -> Exit {
    let Err(error) = result else {
        return Exit::Clean;
    };
    writeln!(io::stderr(), "error: {error:#}").ok();
    Exit::Failed
}
