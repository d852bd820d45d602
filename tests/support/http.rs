//! Reading a broker's HTTP routes.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

/// The whole response, with its status line.
pub fn get(address: impl ToSocketAddrs, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    answer
}
