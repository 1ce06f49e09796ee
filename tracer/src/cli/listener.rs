//! Serves the histograms to Prometheus.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Result, anyhow};
use tiny_http::{Header, Response, Server};

use super::say;
use crate::{
    collect::Collector,
    report::{Report, export::prometheus::Totals},
};

/// A server that lasts as long as the program.
pub struct Listener(Arc<Mutex<Totals>>);

impl Listener {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let server = Server::http(address)
            .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another port"))?;
        say(format_args!(
            "serving http://{}/metrics",
            server.server_addr()
        ));
        let totals = Arc::<Mutex<Totals>>::default();
        let served = Arc::clone(&totals);
        thread::spawn(move || {
            for request in server.incoming_requests() {
                let kind =
                    Header::from_bytes("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                        .expect("it is ASCII");
                let page = served.lock().expect("no thread panics").page();
                let _ = request.respond(Response::from_string(page).with_header(kind));
            }
        });
        Ok(Self(totals))
    }

    pub fn add(&self, interval: &Collector, report: &Report) {
        self.0
            .lock()
            .expect("no thread panics")
            .add(interval, report);
    }
}
