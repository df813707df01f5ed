//! What one instance can reach: clocks, random numbers, its log and its granted variables.

use std::sync::Arc;

use wasmtime::{Engine, Store, UpdateDeadline, component::ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use weir_manifest::Child;

use crate::{
    crash::LastWords,
    limits::Budget,
    log::{Log, Printer},
};

// These live in the host's memory, where the child's budget does not see them.
const MAX_HANDLES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

pub(crate) struct State {
    wasi: WasiCtx,
    table: ResourceTable,
    budget: Budget,
    printers: [Printer; 2],
    pub last_words: LastWords,
}

impl State {
    /// Logs what the child printed without ending the line.
    pub fn finish_lines(&self) {
        self.printers.iter().for_each(Printer::finish_line);
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.finish_lines();
    }
}

pub(crate) fn new(engine: &Engine, config: &Child, log: Option<&Arc<Log>>) -> Store<State> {
    let last_words = LastWords::default();
    let printers = Printer::pair(log, &last_words);
    let mut wasi = WasiCtx::builder();
    wasi.stdout(printers[0].clone())
        .stderr(printers[1].clone())
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .max_random_size(MAX_RANDOM_BYTES);
    for (name, value) in &config.allow.env {
        wasi.env(name, value.expose());
    }
    let mut table = ResourceTable::new();
    table.set_max_capacity(MAX_HANDLES);

    let mut store = Store::new(
        engine,
        State {
            wasi: wasi.build(),
            table,
            budget: Budget::new(config.memory),
            printers,
            last_words,
        },
    );
    store.limiter(|state| &mut state.budget);
    store.set_hostcall_fuel(config.max_result.0);
    store.set_max_component_handles(MAX_HANDLES);
    store.set_epoch_deadline(1);
    // Tokio's own yield lets its timers fire, and with them the time limit.
    store.epoch_deadline_callback(|_| {
        Ok(UpdateDeadline::YieldCustom(
            1,
            Box::pin(tokio::task::yield_now()),
        ))
    });
    store
}
