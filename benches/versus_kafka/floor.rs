//! The lower bound for each workload: only the system calls that it needs, with no protocol, no checks and no
//! scheduler. One thread serves all connections in a fixed order.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::time::Instant;

use crate::support::broker::clock_seconds;
use crate::support::load::Producers;
use crate::support::reader::{FETCH_BYTES, PARTITION_FETCH_BYTES};
use crate::support::{on_threads, scratch};

/// Roughly the bytes that a request adds to its batches, and the size of a response without records.
const ENVELOPE_BYTES: usize = 50;

/// The files that [`produce`] wrote, one for each partition.
pub struct Floor(Vec<File>);

#[derive(Debug, Clone, Copy)]
pub enum Sending {
    SendFile,
    /// Copy through memory, as TLS requires.
    Copy,
}

pub fn files(count: usize) -> Vec<File> {
    let dir = scratch();
    (0..count).map(|_| tempfile::tempfile_in(&dir).unwrap()).collect()
}

/// Opens `count` loopback connections, and returns the clients' ends and the server's ends.
pub fn sockets(count: usize) -> (Vec<TcpStream>, Vec<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pair = |_| {
        let ends =
            (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
        ends.0.set_nodelay(true).and_then(|()| ends.1.set_nodelay(true)).map(|()| ends).unwrap()
    };
    (0..count).map(pair).unzip()
}

/// Returns the CPU seconds that `server` uses while `clients` runs on another thread.
fn serve(clients: impl FnOnce() + Send, server: impl FnOnce()) -> f64 {
    std::thread::scope(|scope| {
        scope.spawn(clients);
        let before = clock_seconds(libc::CLOCK_THREAD_CPUTIME_ID);
        server();
        clock_seconds(libc::CLOCK_THREAD_CPUTIME_ID) - before
    })
}

/// Reads each request, appends each batch to a file, and responds. Returns the files and the server's CPU
/// seconds.
pub fn produce(batch_bytes: usize, partitions: usize, producers: Producers, requests: usize) -> (Floor, f64) {
    let files = files(partitions);
    let (mut clients, mut servers) = sockets(producers.count);
    let request = vec![7; ENVELOPE_BYTES + batch_bytes * producers.batches_per_request];
    let client = |sockets: &mut [TcpStream]| {
        for sent in 0..requests + producers.in_flight {
            for socket in &mut *sockets {
                if sent >= producers.in_flight {
                    socket.read_exact(&mut [0; ENVELOPE_BYTES]).unwrap();
                }
                if sent < requests {
                    socket.write_all(&request).unwrap();
                }
            }
        }
    };
    let server = || {
        let mut buffer = request.clone();
        let mut turns = files.iter().cycle();
        for _ in 0..requests {
            for socket in &mut servers {
                socket.read_exact(&mut buffer).unwrap();
                for (batch, mut file) in buffer[ENVELOPE_BYTES..].chunks(batch_bytes).zip(&mut turns) {
                    file.write_all(batch).unwrap();
                }
                socket.write_all(&[0; ENVELOPE_BYTES]).unwrap();
            }
        }
    };
    let seconds = serve(|| _ = on_threads(clients.chunks_mut(producers.per_thread()), client), server);
    (Floor(files), seconds)
}

impl Floor {
    /// Drops the files from the page cache.
    pub fn evict(&self) {
        for file in &self.0 {
            rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        }
    }

    /// Returns the CPU seconds needed to send every file to each consumer, in responses as large as a
    /// broker's.
    pub fn fetch(&self, consumers: usize, sending: Sending) -> f64 {
        rustix::fs::sync();
        let sizes: Vec<_> = self.0.iter().map(|file| file.metadata().unwrap().len() as usize).collect();
        let at =
            |position| {
                self.0.iter().zip(&sizes).filter(move |(_, size)| position < **size).map(
                    move |(file, size)| (file, position as u64, PARTITION_FETCH_BYTES.min(size - position)),
                )
            };
        let pieces: Vec<_> = (0..sizes[0]).step_by(PARTITION_FETCH_BYTES).flat_map(at).collect();
        let responses = pieces.chunks(self.0.len().min(FETCH_BYTES / PARTITION_FETCH_BYTES));
        let (clients, mut servers) = sockets(consumers);
        let client = |mut socket: TcpStream| {
            let mut buffer = vec![0; FETCH_BYTES];
            for response in responses.clone() {
                socket.write_all(&[0; ENVELOPE_BYTES]).unwrap();
                socket.read_exact(&mut buffer[..response.iter().map(|piece| piece.2).sum()]).unwrap();
            }
        };
        let server = || {
            let mut buffer = vec![0; 256 << 10];
            for response in responses.clone() {
                for socket in &mut servers {
                    socket.read_exact(&mut [0; ENVELOPE_BYTES]).unwrap();
                    response.iter().for_each(|piece| send(socket, *piece, sending, &mut buffer));
                }
            }
        };
        serve(|| _ = on_threads(clients, client), server)
    }
}

fn send(
    socket: &mut TcpStream,
    (file, mut position, len): (&File, u64, usize),
    sending: Sending,
    buffer: &mut [u8],
) {
    let end = position + len as u64;
    while let left @ 1.. = (end - position) as usize {
        match sending {
            Sending::SendFile => _ = rustix::fs::sendfile(&*socket, file, Some(&mut position), left).unwrap(),
            Sending::Copy => {
                let len = left.min(buffer.len());
                file.read_exact_at(&mut buffer[..len], position)
                    .and_then(|()| socket.write_all(&buffer[..len]))
                    .unwrap();
                position += len as u64;
            }
        }
    }
}

/// Returns the seconds that it takes to append `batches` batches to each of `partitions` files, with a thread
/// for each file and an fsync after every `batches_per_sync` batches.
pub fn synced(batch_bytes: usize, partitions: usize, batches: usize, batches_per_sync: usize) -> f64 {
    let files = files(partitions);
    let batch = vec![7; batch_bytes];
    let began = Instant::now();
    on_threads(&files, |mut file| {
        for _ in 0..batches / batches_per_sync {
            (0..batches_per_sync).for_each(|_| file.write_all(&batch).unwrap());
            file.sync_data().unwrap();
        }
    });
    began.elapsed().as_secs_f64()
}
