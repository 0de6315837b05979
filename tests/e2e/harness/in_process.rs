//! A broker and a name server on one runtime inside the test, whose disk or clock the test controls.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use apogee_broker::Server;
use apogee_config::{BrokerConfig, NamesrvConfig, Sources};
use apogee_namesrv::NameServer;
use apogee_store::StoreError;
use tempfile::TempDir;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use super::{Connection, FaultyDisk, PATIENT_SYNC, wait_until};

pub(crate) struct InProcess {
    pub(crate) disk: FaultyDisk,
    pub(crate) namesrv_addr: SocketAddr,
    addr: SocketAddr,
    runtime: Handle,
    stop: CancellationToken,
    thread: Option<JoinHandle<Result<(), StoreError>>>,
    /// While this lives a blocking task does, which keeps a paused clock from moving by itself.
    clock_brake: Option<mpsc::Sender<()>>,
    _home: TempDir,
}

impl InProcess {
    pub(crate) fn start(settings: &[&str]) -> Self {
        Self::start_on(Builder::new_multi_thread().worker_threads(2), settings)
    }

    /// Time stands still except in [`Self::advance`].
    pub(crate) fn with_manual_clock() -> Self {
        let mut broker = Self::start_on(&mut Builder::new_current_thread(), &[]);
        let (brake, released) = mpsc::channel();
        broker.runtime.spawn_blocking(move || released.recv());
        broker.clock_brake = Some(brake);
        broker.run(async { tokio::time::pause() });
        broker
    }

    fn start_on(builder: &mut Builder, settings: &[&str]) -> Self {
        let (home, disk, stop) = (TempDir::new().unwrap(), FaultyDisk::default(), CancellationToken::new());
        let runtime = builder.enable_all().build().unwrap();
        let kv_config_path = home.path().join("kv.json");
        let config = NamesrvConfig { listen_port: 0, kv_config_path, ..NamesrvConfig::default() };
        let name_server = runtime.block_on(async { NameServer::bind(&config) }).unwrap();
        let namesrv_addr = name_server.local_addr();
        runtime.spawn(name_server.run(CancellationToken::new()));

        let own =
            [format!("namesrvAddr={namesrv_addr}"), format!("storePathRootDir={}", home.path().display())];
        let all =
            [&*own[0], &own[1], "listenPort=0", "mappedFileSizeCommitLog=67108864", PATIENT_SYNC].into_iter();
        let pairs = all.chain(settings.iter().copied()).map(|setting| setting.split_once('=').unwrap());
        let overrides = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        let config = BrokerConfig::load(&Sources { overrides, ..Sources::default() }).unwrap().config;

        let server = runtime.block_on(Server::start_on(Arc::new(disk.clone()), config)).unwrap();
        let stopped = stop.clone().cancelled_owned();
        Self {
            disk,
            namesrv_addr,
            addr: server.local_addr(),
            runtime: runtime.handle().clone(),
            stop,
            thread: Some(std::thread::spawn(move || runtime.block_on(server.run(stopped)))),
            clock_brake: None,
            _home: home,
        }
    }

    pub(crate) fn connect(&self) -> Connection {
        Connection::open(self.addr)
    }

    pub(crate) fn advance(&self, time: Duration) {
        self.run(tokio::time::advance(time));
    }

    fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.runtime.spawn(task);
        wait_until("the broker's runtime", || task.is_finished());
    }

    /// Waits for the broker to stop by itself.
    pub(crate) fn failure(&mut self) -> StoreError {
        let thread = self.thread.take().unwrap();
        wait_until("the broker to stop", || thread.is_finished());
        thread.join().unwrap().unwrap_err()
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        self.disk.heal();
        self.clock_brake = None;
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}
