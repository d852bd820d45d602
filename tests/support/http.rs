//! A minimal HTTP client, for reading a broker's metrics and health routes.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

/// The whole response, with its status line.
pub fn get(address: impl ToSocketAddrs, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut response = String::new();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
        .and_then(|()| stream.read_to_string(&mut response))
        .unwrap();
    response
}
